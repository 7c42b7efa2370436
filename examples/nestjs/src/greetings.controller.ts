import { Jobmesh } from "@jobmesh/client";
import { Body, Controller, Post } from "@nestjs/common";

import type { GreetingTypes } from "./greetings.consumer.js";

@Controller("greetings")
export class GreetingsController {
  constructor(private readonly jobs: Jobmesh<GreetingTypes>) {}

  @Post()
  async greet(@Body("name") name: string) {
    const job = await this.jobs.wait(await this.jobs.submit("greetings.compose", { name }), { timeoutSeconds: 30 });
    return { state: job.state, text: job.result?.text };
  }
}
