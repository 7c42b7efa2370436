import { Invalid, Jobmesh, JobmeshError, NotFound, Outage } from "@jobmesh/client";
import { type ArgumentsHost, Catch, Global, HttpException, Module } from "@nestjs/common";
import { APP_FILTER, BaseExceptionFilter } from "@nestjs/core";

/** A wrong key or a missing grant is this app's own fault, and stays a 500. */
@Catch(Invalid, NotFound, Outage)
class JobmeshErrorFilter extends BaseExceptionFilter {
  override catch(error: JobmeshError, host: ArgumentsHost): void {
    if (error instanceof Outage) return super.catch(new HttpException("Try again shortly", 503), host);
    super.catch(new HttpException(error.message, error instanceof Invalid ? 422 : 404), host);
  }
}

/** Import it once. Any provider or controller can then take a `Jobmesh` in its constructor. */
@Global()
@Module({
  providers: [
    { provide: Jobmesh, useFactory: () => new Jobmesh({ retrySeconds: 5 }) },
    { provide: APP_FILTER, useClass: JobmeshErrorFilter },
  ],
  exports: [Jobmesh],
})
export class JobsModule {}
