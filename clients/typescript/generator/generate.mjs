// Reads an OpenAPI document from standard input, and prints src/schema.ts.
import { json } from "node:stream/consumers";
import openapiTS, { astToString } from "openapi-typescript";

// The client names its own paths, so it needs only the bodies' types.
const document = { ...(await json(process.stdin)), paths: {} };
const types = await openapiTS(document, { defaultNonNullable: false, emptyObjectsUnknown: true, alphabetize: true });
process.stdout.write(`// Written by \`npm run generate\` from the API's OpenAPI document.\n\n${astToString(types)}`);
