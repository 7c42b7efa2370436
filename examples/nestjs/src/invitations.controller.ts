import { Jobmesh } from "@jobmesh/client";
import { Body, Controller, Get, HttpCode, Param, Post } from "@nestjs/common";

@Controller("invitations")
export class InvitationsController {
  constructor(private readonly jobs: Jobmesh) {}

  @Post()
  @HttpCode(202)
  async invite(@Body("email") email: string) {
    const job = await this.jobs.submit("email.send", {
      to: { email },
      subject: "You are invited",
      text: "Your team is waiting for you.",
    });
    return { id: job.id };
  }

  @Get(":id")
  async status(@Param("id") id: string) {
    return { state: (await this.jobs.get(id)).state };
  }
}
