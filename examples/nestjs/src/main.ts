import { Module } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";

import { GreetingsConsumer } from "./greetings.consumer.js";
import { GreetingsController } from "./greetings.controller.js";
import { InvitationsController } from "./invitations.controller.js";
import { JobsModule } from "./jobs.module.js";

@Module({
  imports: [JobsModule],
  controllers: [InvitationsController, GreetingsController],
  providers: [GreetingsConsumer],
})
class AppModule {}

const app = await NestFactory.create(AppModule, { logger: ["error", "warn"] });
app.enableShutdownHooks();
await app.listen(process.env.PORT ?? 3000, "127.0.0.1");
console.log(await app.getUrl());
