// Written by `npm run generate` from the API's OpenAPI document.

export type paths = Record<string, never>;
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        /**
         * Aggregate
         * @description A figure that is computed over rows, such as a column's sum.
         */
        Aggregate: {
            /**
             * Column
             * @description Leave it out, or give `*`, to count rows.
             * @default null
             */
            column?: string | null;
            /**
             * Function
             * @enum {string}
             */
            function: "sum" | "count" | "mean" | "min" | "max";
            /**
             * Name
             * @description Its heading. By default, such as `Sum of amount`.
             * @default null
             */
            name?: string | null;
        };
        /**
         * Attachment
         * @description A file that is attached to an email.
         */
        Attachment: {
            /**
             * Content Id
             * @description Makes it an inline image, which the HTML shows with `<img src="cid:THIS">`.
             * @default null
             */
            content_id?: string | null;
            /**
             * Content Type
             * @description By default, the file's.
             * @default null
             */
            content_type?: string | null;
            /** File */
            file: string | components["schemas"]["StoreKey"];
            /**
             * Name
             * @description The name that the recipient sees. By default, the file's.
             * @default null
             */
            name?: string | null;
        };
        /**
         * Attempt
         * @description One run of a job.
         */
        Attempt: {
            /**
             * Detail
             * @description Facts that the job type records, such as a webhook's reply.
             */
            detail: {
                [key: string]: unknown;
            } | null;
            error: components["schemas"]["JobError"] | null;
            /**
             * Finished At
             * @description Null while it runs.
             */
            finished_at: string | null;
            /** Number */
            number: number;
            /**
             * Outcome
             * @description `succeeded`, `failed`, `retried`, `snoozed`, `waiting`, `timed_out`, `cancelled`, `released` or
             *     `lost`.
             */
            outcome: string | null;
            /**
             * Started At
             * Format: date-time
             */
            started_at: string;
            /** Worker */
            worker: string;
        };
        /**
         * AuditEntry
         * @description Something that an operator did.
         */
        AuditEntry: {
            /**
             * Action
             * @description Such as `job.replay`, `jobs.delete` or `queue.pause`.
             */
            action: string;
            /**
             * Actor
             * @description A client's name, `user:NAME` for a person, or `database:ROLE` for a command on the ledger.
             */
            actor: string;
            /**
             * Count
             * @description The jobs that the action changed, related jobs included. Null if it was not an action on jobs.
             */
            count: number | null;
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** Detail */
            detail: {
                [key: string]: unknown;
            };
            /** Id */
            id: string;
            /** Key Id */
            key_id: string | null;
            /** Request Id */
            request_id: string | null;
            /**
             * Subject
             * @description The id or name of what it was done to.
             */
            subject: string | null;
        };
        /**
         * AuditPage
         * @description The audit trail, newest first.
         */
        AuditPage: {
            /** Entries */
            entries: components["schemas"]["AuditEntry"][];
            /** Next Cursor */
            next_cursor: string | null;
        };
        /**
         * BatchRequest
         * @description Jobs that are accepted all together, or not at all.
         */
        BatchRequest: {
            /** Jobs */
            jobs: components["schemas"]["JobRequest"][];
        };
        /** @description The arguments of each built-in type, for generated clients to look up. */
        BuiltInArguments: {
            "email.send": components["schemas"]["EmailSend"];
            "image.resize": components["schemas"]["ResizeImage"];
            "push.send": components["schemas"]["PushSend"];
            "report.render": components["schemas"]["RenderReport"];
            "table.parse": components["schemas"]["ParseTable"];
            "video.transcode": components["schemas"]["TranscodeVideo"];
            "webhook.deliver": components["schemas"]["WebhookDeliver"];
        };
        /** @description The result of each built-in type, for generated clients to look up. */
        BuiltInResults: {
            "email.send": components["schemas"]["EmailResult"];
            "image.resize": components["schemas"]["ImageResult"];
            "push.send": components["schemas"]["PushResult"];
            "report.render": components["schemas"]["RenderedReport"];
            "table.parse": components["schemas"]["ParsedTable"];
            "video.transcode": components["schemas"]["VideoResult"];
            "webhook.deliver": components["schemas"]["WebhookResult"];
        };
        /**
         * BulkFilter
         * @description A job matches if it meets every field that is given.
         */
        BulkFilter: {
            /**
             * All
             * @description The same as `all` beside the filter.
             * @default false
             */
            all?: boolean;
            /**
             * Client
             * @default null
             */
            client?: string | null;
            /**
             * Error
             * @description Text that the job's error has in `TYPE: MESSAGE`, in either case.
             * @default null
             */
            error?: string | null;
            /**
             * Error Group
             * @description From `GET /v1/errors`.
             * @default null
             */
            error_group?: string | null;
            /**
             * Error Message Id
             * @description From `GET /v1/errors`: the errors that have exactly one message.
             * @default null
             */
            error_message_id?: string | null;
            /**
             * Id
             * @default null
             */
            id?: string | null;
            /**
             * Q
             * @description Text that the job has in its id, arguments or error, in either case.
             * @default null
             */
            q?: string | null;
            /**
             * Queue
             * @default null
             */
            queue?: string | null;
            /**
             * Schedule
             * @default null
             */
            schedule?: string | null;
            /**
             * Since
             * @description Created at or after this time.
             * @default null
             */
            since?: string | null;
            /**
             * State
             * @default null
             */
            state?: ("waiting" | "scheduled" | "queued" | "running" | "retrying" | "succeeded" | "dead" | "cancelled") | null;
            /**
             * Tag
             * @default null
             */
            tag?: string | null;
            /**
             * Tenant
             * @default null
             */
            tenant?: string | null;
            /**
             * Type
             * @default null
             */
            type?: string | null;
            /**
             * Until
             * @description Created before this time.
             * @default null
             */
            until?: string | null;
            /**
             * Workflow
             * @default null
             */
            workflow?: string | null;
        };
        /**
         * BulkRequest
         * @description Which jobs to act on.
         */
        BulkRequest: {
            /**
             * All
             * @description Confirms an empty filter.
             * @default false
             */
            all?: boolean;
            /**
             * Dry Run
             * @description Only count.
             * @default false
             */
            dry_run?: boolean;
            filter?: components["schemas"]["BulkFilter"];
            /**
             * Max Count
             * @description If the action would change more jobs than this, related jobs included, the answer is 409.
             * @default null
             */
            max_count?: number | null;
        };
        /**
         * BulkResult
         * @description What a bulk action did, or in a dry run would do.
         */
        BulkResult: {
            /**
             * Count
             * @description All jobs that it changes.
             */
            count: number;
            /** Dry Run */
            dry_run: boolean;
            /**
             * Related
             * @description The part of `count` that does not match the filter: descendants, parents and dependent steps.
             * @default 0
             */
            related?: number;
            /**
             * Skipped
             * @description Jobs that match, but that the action does not change.
             */
            skipped: number;
            /**
             * Unreplayable Parents
             * @description For a deletion: the remaining dead or cancelled jobs whose replay needs a deleted child.
             * @default 0
             */
            unreplayable_parents?: number;
        };
        /**
         * CanvasPart
         * @description A step's part in a Celery canvas.
         */
        CanvasPart: {
            /**
             * Chord Body
             * @description It follows a chord's header, whose failure reaches it as a `ChordError`.
             * @default false
             */
            chord_body?: boolean;
            /**
             * Group Index
             * @description Its place in the group whose id the workflow has.
             * @default null
             */
            group_index?: number | null;
            /**
             * Headers
             * @description The chords in whose headers it is, each by the name of its first member.
             * @default null
             */
            headers?: string[] | null;
        };
        /**
         * Chart
         * @description A chart of a report's rows.
         */
        Chart: {
            /**
             * Type
             * @default bar
             * @enum {string}
             */
            type?: "bar" | "line";
            /**
             * X
             * @description By default the `group_by` columns, or else the first column.
             * @default null
             */
            x?: string | null;
            /**
             * Y
             * @description Columns of numbers. By default the first one.
             * @default []
             */
            y?: string | string[];
        };
        /**
         * ClaimAnswer
         * @description The jobs that the worker now holds. There are none if none came in time.
         */
        ClaimAnswer: {
            /** Jobs */
            jobs: components["schemas"]["ClaimedWork"][];
        };
        /**
         * ClaimedWork
         * @description A job whose attempt has started.
         */
        ClaimedWork: {
            /** Args */
            args: {
                [key: string]: unknown;
            };
            /**
             * Attempt
             * @description Counts from 1, and includes the attempts that lost their worker.
             */
            attempt: number;
            /** Client */
            client: string;
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** Id */
            id: string;
            /**
             * Lease Seconds
             * @description The job goes to another worker unless it is renewed or finished within this time.
             */
            lease_seconds: number;
            /** Max Attempts */
            max_attempts: number | null;
            /**
             * Positional
             * @description A Celery call's positional arguments.
             */
            positional: unknown[] | null;
            /** Priority */
            priority: number;
            /** Queue */
            queue: string;
            /**
             * Retries
             * @description How many retries it has had since it was submitted or replayed.
             */
            retries: number;
            /** Sensitive */
            sensitive: boolean;
            /** Tenant */
            tenant: string;
            /** Timeout Seconds */
            timeout_seconds: number | null;
            /**
             * Token
             * @description Stands for this attempt in every later request.
             */
            token: string;
            /** Traceparent */
            traceparent: string | null;
            /** Type */
            type: string;
        };
        /**
         * ClaimRequest
         * @description Asks for jobs to run.
         */
        ClaimRequest: {
            /**
             * Concurrency
             * @description How many jobs it can run at once. By default `max_jobs` and those that it holds.
             * @default null
             */
            concurrency?: number | null;
            /**
             * Max Jobs
             * @description How many jobs it can start now.
             * @default 1
             */
            max_jobs?: number;
            /** Queue */
            queue: string;
            /**
             * Types
             * @description The types that this worker can run.
             */
            types: string[];
            /**
             * Worker
             * @description A name that no other live worker of the queue has.
             */
            worker: string;
        };
        /**
         * ColumnInfo
         * @description A column's name, and the type of its values.
         */
        ColumnInfo: {
            /** Name */
            name: string;
            /**
             * Type
             * @enum {string}
             */
            type: "text" | "integer" | "decimal" | "boolean" | "date" | "datetime" | "time" | "duration" | "mixed";
            /**
             * Unit
             * @description The currency or percent sign that stood beside its numbers.
             * @default null
             */
            unit?: string | null;
        };
        /**
         * CustomState
         * @description A state of the caller's own, which the job shows as its `status` until it ends.
         */
        CustomState: {
            /**
             * Meta
             * @description Any JSON that goes with it.
             * @default null
             */
            meta?: unknown;
            /**
             * State
             * @description Its name, such as `SENT`.
             */
            state: string;
        };
        /**
         * DeadLetter
         * @description A message that came through the dead-letter exchange.
         */
        DeadLetter: {
            /**
             * Body
             * @description Up to 64 KiB of the message.
             */
            body: string;
            /**
             * Body Encoding
             * @enum {string}
             */
            body_encoding: "utf-8" | "base64";
            /** Body Size */
            body_size: number;
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** Headers */
            headers: {
                [key: string]: unknown;
            };
            /** Id */
            id: string;
            /**
             * Job Id
             * @description Null for a message that matches no job.
             */
            job_id: string | null;
            /**
             * Job State
             * @description The job's state now. It is no longer `dead` after a replay.
             */
            job_state: ("waiting" | "scheduled" | "queued" | "running" | "retrying" | "succeeded" | "dead" | "cancelled") | null;
            /** Queue */
            queue: string;
            /** Reason */
            reason: string;
        };
        /**
         * DeadLetterPage
         * @description Dead letters, newest first.
         */
        DeadLetterPage: {
            /** Dead Letters */
            dead_letters: components["schemas"]["DeadLetter"][];
            /** Next Cursor */
            next_cursor: string | null;
        };
        /**
         * Detected
         * @description How the file was read. Each field has an argument of the same name.
         */
        Detected: {
            /**
             * Date Order
             * @default null
             */
            date_order?: string | null;
            /**
             * Decimal
             * @default null
             */
            decimal?: string | null;
            /**
             * Delimiter
             * @default null
             */
            delimiter?: string | null;
            /**
             * Encoding
             * @default null
             */
            encoding?: string | null;
            /**
             * Format
             * @default null
             */
            format?: ("csv" | "xlsx" | "xlsb" | "xls" | "ods" | "json" | "jsonl") | null;
            /**
             * Header Row
             * @default null
             */
            header_row?: number | null;
            /**
             * Sheet
             * @default null
             */
            sheet?: string | null;
        };
        /**
         * EmailResult
         * @description Says what the SMTP server did with the message.
         */
        EmailResult: {
            /**
             * Message Id
             * @description The `Message-ID` header that the recipients see.
             */
            message_id: string;
            /**
             * Provider Id
             * @description The id under which the SMTP server took the message, if its reply gave one.
             * @default null
             */
            provider_id?: string | null;
            /** Recipients */
            recipients: components["schemas"]["RecipientResult"][];
        };
        /**
         * EmailSend
         * @description Send one email.
         */
        EmailSend: {
            /** Attachments */
            attachments?: components["schemas"]["Attachment"][];
            /** Bcc */
            bcc?: string | components["schemas"]["Mailbox"] | (string | components["schemas"]["Mailbox"])[];
            /** Cc */
            cc?: string | components["schemas"]["Mailbox"] | (string | components["schemas"]["Mailbox"])[];
            /**
             * @description By default, `JOBMESH_EMAIL_FROM`.
             * @default null
             */
            from?: string | components["schemas"]["Mailbox"] | null;
            /**
             * Headers
             * @description Further headers, such as `List-Unsubscribe`.
             */
            headers?: {
                [key: string]: string;
            };
            /**
             * Html
             * @default null
             */
            html?: string | null;
            /** Reply To */
            reply_to?: string | components["schemas"]["Mailbox"] | (string | components["schemas"]["Mailbox"])[];
            /**
             * Subject
             * @description Required, unless the template has a title.
             * @default null
             */
            subject?: string | null;
            /**
             * Template
             * @description A template's name, such as `welcome`, in place of `html`.
             * @default null
             */
            template?: string | null;
            /**
             * Text
             * @description By default, made from the HTML.
             * @default null
             */
            text?: string | null;
            /**
             * To
             * @description An address, `Name <address>`, `{name, email}`, or a list of them.
             */
            to?: string | components["schemas"]["Mailbox"] | (string | components["schemas"]["Mailbox"])[];
            /**
             * Variables
             * @description The template's variables.
             */
            variables?: {
                [key: string]: unknown;
            };
        };
        /**
         * EmailSendRequest
         * @description A job of the type `email.send`.
         */
        EmailSendRequest: {
            args: components["schemas"]["EmailSend"];
            /**
             * Concurrency Key
             * @description At most `concurrency_limit` jobs with this key run at once.
             * @default null
             */
            concurrency_key?: string | null;
            /**
             * Concurrency Limit
             * @description By default 1.
             * @default null
             */
            concurrency_limit?: number | null;
            /**
             * Debounce Max Seconds
             * @description Calls put a debounced job off no further than this long after the first.
             * @default null
             */
            debounce_max_seconds?: number | null;
            /**
             * Debounce Seconds
             * @description With `unique_key`: start this long after the last call, and with that call's arguments.
             * @default null
             */
            debounce_seconds?: number | null;
            /**
             * Delay Seconds
             * @description Start no sooner than this long from now.
             * @default null
             */
            delay_seconds?: number | null;
            /**
             * Expires At
             * @description Cancel the job rather than start it after this, by a retry too. Nor can it be replayed then.
             * @default null
             */
            expires_at?: string | null;
            /**
             * Expires In Seconds
             * @description In place of `expires_at`: that time, counted from the submission. A repeat keeps the first one's.
             * @default null
             */
            expires_in_seconds?: number | null;
            /**
             * Id
             * @description An id of the submitter's own, as Celery's `task_id`. Repeating the request gives the same job.
             * @default null
             */
            id?: string | null;
            /**
             * Max Attempts
             * @description Caps the attempts, the first included. By default the type's own.
             * @default null
             */
            max_attempts?: number | null;
            /**
             * Priority
             * @description Higher goes first.
             * @default 5
             */
            priority?: number;
            /**
             * Run At
             * @description Start no sooner than this. Not together with `delay_seconds`.
             * @default null
             */
            run_at?: string | null;
            /**
             * Sensitive
             * @description Never show the arguments, and erase them when the job succeeds or expires.
             * @default null
             */
            sensitive?: boolean | null;
            /**
             * Tags
             * @description Labels to find the job by.
             */
            tags?: string[];
            /**
             * Tenant
             * @description At equal priority, tenants take turns. By default the client's name.
             * @default null
             */
            tenant?: string | null;
            /**
             * Timeout Seconds
             * @description How long one attempt may run. By default the type's own.
             * @default null
             */
            timeout_seconds?: number | null;
            /** @constant */
            type: "email.send";
            /**
             * Unique Key
             * @description While the client has an unended job of this type and key, the answer is that job.
             * @default null
             */
            unique_key?: string | null;
        };
        /**
         * Endpoint
         * @description A registered receiver of webhooks.
         */
        Endpoint: {
            /** Client */
            client: string;
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** Description */
            description: string;
            /** Disabled */
            disabled: boolean;
            /**
             * Disabled Reason
             * @description `gone` if the receiver answered 410.
             */
            disabled_reason: ("gone" | "by_request") | null;
            /** Event Types */
            event_types: string[];
            /** Id */
            id: string;
            /** Tenant */
            tenant: string | null;
            /** Url */
            url: string;
        };
        /**
         * EndpointChange
         * @description Changes an endpoint. A field that is left out stays as it is.
         */
        EndpointChange: {
            /**
             * Description
             * @default null
             */
            description?: string | null;
            /**
             * Disabled
             * @default null
             */
            disabled?: boolean | null;
            /**
             * Event Types
             * @default null
             */
            event_types?: string[] | null;
            /**
             * Tenant
             * @description Only for an endpoint that has no tenant yet.
             * @default null
             */
            tenant?: string | null;
            /**
             * Url
             * @default null
             */
            url?: string | null;
        };
        /**
         * EndpointPage
         * @description One page of endpoints.
         */
        EndpointPage: {
            /** Endpoints */
            endpoints: components["schemas"]["Endpoint"][];
            /** Next Cursor */
            next_cursor: string | null;
        };
        /**
         * EndpointRequest
         * @description Registers a URL that receives webhooks.
         */
        EndpointRequest: {
            /**
             * Description
             * @default
             */
            description?: string;
            /**
             * Event Types
             * @description The types of event that it wants. `*` stands for any text, as in `invoice.*`.
             * @default [
             *       "*"
             *     ]
             */
            event_types?: string[];
            /**
             * Secret
             * @description A secret that the receiver already has. By default a new one is made.
             * @default null
             */
            secret?: string | null;
            /**
             * Tenant
             * @description Whose published events it gets. Without a tenant it gets only the jobs that name it.
             * @default null
             */
            tenant?: string | null;
            /** Url */
            url: string;
        };
        /**
         * EndpointWithSecret
         * @description A new endpoint with its signing secret, which no later request shows.
         */
        EndpointWithSecret: {
            /** Client */
            client: string;
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** Description */
            description: string;
            /** Disabled */
            disabled: boolean;
            /**
             * Disabled Reason
             * @description `gone` if the receiver answered 410.
             */
            disabled_reason: ("gone" | "by_request") | null;
            /** Event Types */
            event_types: string[];
            /** Id */
            id: string;
            /** Secret */
            secret: string;
            /** Tenant */
            tenant: string | null;
            /** Url */
            url: string;
        };
        /**
         * ErrorGroup
         * @description Dead jobs of one type and queue whose errors differ only in ids, addresses, names and numbers.
         */
        ErrorGroup: {
            /** Count */
            count: number;
            /** Error Type */
            error_type: string | null;
            /**
             * Filter
             * @description Selects these jobs in a listing or a bulk action.
             */
            filter: {
                [key: string]: unknown;
            };
            /**
             * First Died At
             * Format: date-time
             */
            first_died_at: string;
            /**
             * Last Died At
             * Format: date-time
             */
            last_died_at: string;
            /**
             * Message Count
             * @description How many it has. Null if there were too many to count, and each `count` in `messages` is a minimum.
             */
            message_count: number | null;
            /**
             * Messages
             * @description Its distinct messages, most frequent first, up to `message_limit`.
             */
            messages: components["schemas"]["ErrorMessage"][];
            /**
             * Pattern
             * @description The message, with `*` for what varies.
             */
            pattern: string | null;
            /** Queue */
            queue: string;
            /**
             * Sample Job Id
             * @description The one that died last.
             */
            sample_job_id: string;
            /** Sample Message */
            sample_message: string | null;
            /** Type */
            type: string;
        };
        /**
         * ErrorGroups
         * @description Groups of dead jobs, largest first.
         */
        ErrorGroups: {
            /**
             * Complete
             * @description False if groups were left out, or not every dead job could be counted in time.
             */
            complete: boolean;
            /** Groups */
            groups: components["schemas"]["ErrorGroup"][];
        };
        /**
         * ErrorMessage
         * @description The dead jobs of a group that have exactly the same message.
         */
        ErrorMessage: {
            /** Count */
            count: number;
            /**
             * Filter
             * @description Selects these jobs in a listing or a bulk action.
             */
            filter: {
                [key: string]: unknown;
            };
            /**
             * First Died At
             * Format: date-time
             */
            first_died_at: string;
            /**
             * Last Died At
             * Format: date-time
             */
            last_died_at: string;
            /**
             * Message
             * @description One of more than 1,000 characters has an ellipsis in place of its middle.
             */
            message: string | null;
            /**
             * Sample Job Id
             * @description The one that died last.
             */
            sample_job_id: string;
        };
        /**
         * EventRequest
         * @description An event for the endpoints of one tenant.
         */
        EventRequest: {
            /**
             * Headers
             * @description Further request headers.
             */
            headers?: {
                [key: string]: string;
            };
            /**
             * Payload
             * @description The JSON body, which is sent as it is.
             */
            payload: unknown;
            /**
             * Sensitive
             * @description Never show the payload, and erase it from each delivery that succeeds.
             * @default false
             */
            sensitive?: boolean;
            /**
             * Tenant
             * @description Only this tenant's endpoints get the event.
             */
            tenant: string;
            /**
             * Type
             * @description Matched against each endpoint's `event_types`.
             */
            type: string;
        };
        /**
         * FieldFault
         * @description What is wrong with one field.
         */
        FieldFault: {
            /**
             * Field
             * @description A path such as `args.to.0`, or the name of a parameter or header.
             */
            field: string;
            /** Message */
            message: string;
        };
        /**
         * File
         * @description A file in the file store.
         */
        File: {
            /** Content Type */
            content_type: string;
            /** Id */
            id: string;
            /** Name */
            name: string;
            /** Size */
            size: number;
        };
        /**
         * FinishAnswer
         * @description The outcomes that were not recorded.
         */
        FinishAnswer: {
            /**
             * Refused
             * @description The tokens that no longer held their jobs.
             */
            refused: string[];
        };
        /**
         * FinishRequest
         * @description Ends attempts.
         */
        FinishRequest: {
            /** Jobs */
            jobs: components["schemas"]["WorkOutcome"][];
        };
        /**
         * ImageFile
         * @description A picture or video that a job wrote, with its size in pixels.
         */
        ImageFile: {
            /** Content Type */
            content_type: string;
            /** Height */
            height: number;
            /** Id */
            id: string;
            /**
             * Key
             * @description With `save_to`: where in `store` it lies.
             * @default null
             */
            key?: string | null;
            /** Name */
            name: string;
            /**
             * Size
             * @description In bytes.
             */
            size: number;
            /**
             * Store
             * @default null
             */
            store?: string | null;
            /**
             * Url
             * @description With `link_ttl_seconds`: a signed link.
             * @default null
             */
            url?: string | null;
            /**
             * Url Expires At
             * @default null
             */
            url_expires_at?: string | null;
            /** Width */
            width: number;
        };
        /**
         * ImageOutput
         * @description One picture to make. Without `width` and `height` it keeps the source's size.
         */
        ImageOutput: {
            /**
             * Background
             * @description `#rrggbb`, for padding and in place of transparency. By default transparent, and white in a JPEG.
             * @default null
             */
            background?: string | null;
            /**
             * Enlarge
             * @description Allow scaling up.
             * @default false
             */
            enlarge?: boolean;
            /**
             * Fit
             * @description `inside` shows all of the picture; `cover` fills the box and crops; `pad` adds `background`.
             * @default inside
             * @enum {string}
             */
            fit?: "inside" | "cover" | "pad";
            /**
             * Format
             * @description By default the source's. HEIC and TIFF become JPEG, or PNG if they have transparency.
             * @default null
             */
            format?: ("jpeg" | "png" | "webp" | "avif" | "gif") | null;
            /**
             * Height
             * @default null
             */
            height?: number | null;
            /**
             * Quality
             * @description By default 82 for JPEG, 80 for WebP and 55 for AVIF. PNG and GIF ignore it.
             * @default null
             */
            quality?: number | null;
            /**
             * Width
             * @default null
             */
            width?: number | null;
        };
        /**
         * ImageResizeRequest
         * @description A job of the type `image.resize`.
         */
        ImageResizeRequest: {
            args: components["schemas"]["ResizeImage"];
            /**
             * Concurrency Key
             * @description At most `concurrency_limit` jobs with this key run at once.
             * @default null
             */
            concurrency_key?: string | null;
            /**
             * Concurrency Limit
             * @description By default 1.
             * @default null
             */
            concurrency_limit?: number | null;
            /**
             * Debounce Max Seconds
             * @description Calls put a debounced job off no further than this long after the first.
             * @default null
             */
            debounce_max_seconds?: number | null;
            /**
             * Debounce Seconds
             * @description With `unique_key`: start this long after the last call, and with that call's arguments.
             * @default null
             */
            debounce_seconds?: number | null;
            /**
             * Delay Seconds
             * @description Start no sooner than this long from now.
             * @default null
             */
            delay_seconds?: number | null;
            /**
             * Expires At
             * @description Cancel the job rather than start it after this, by a retry too. Nor can it be replayed then.
             * @default null
             */
            expires_at?: string | null;
            /**
             * Expires In Seconds
             * @description In place of `expires_at`: that time, counted from the submission. A repeat keeps the first one's.
             * @default null
             */
            expires_in_seconds?: number | null;
            /**
             * Id
             * @description An id of the submitter's own, as Celery's `task_id`. Repeating the request gives the same job.
             * @default null
             */
            id?: string | null;
            /**
             * Max Attempts
             * @description Caps the attempts, the first included. By default the type's own.
             * @default null
             */
            max_attempts?: number | null;
            /**
             * Priority
             * @description Higher goes first.
             * @default 5
             */
            priority?: number;
            /**
             * Run At
             * @description Start no sooner than this. Not together with `delay_seconds`.
             * @default null
             */
            run_at?: string | null;
            /**
             * Sensitive
             * @description Never show the arguments, and erase them when the job succeeds or expires.
             * @default null
             */
            sensitive?: boolean | null;
            /**
             * Tags
             * @description Labels to find the job by.
             */
            tags?: string[];
            /**
             * Tenant
             * @description At equal priority, tenants take turns. By default the client's name.
             * @default null
             */
            tenant?: string | null;
            /**
             * Timeout Seconds
             * @description How long one attempt may run. By default the type's own.
             * @default null
             */
            timeout_seconds?: number | null;
            /** @constant */
            type: "image.resize";
            /**
             * Unique Key
             * @description While the client has an unended job of this type and key, the answer is that job.
             * @default null
             */
            unique_key?: string | null;
        };
        /**
         * ImageResult
         * @description The pictures that `image.resize` made.
         */
        ImageResult: {
            /**
             * Files
             * @description One for each of `outputs`, in their order.
             */
            files: components["schemas"]["ImageFile"][];
            source: components["schemas"]["SourceImage"];
        };
        /**
         * Job
         * @description A job with its history.
         */
        Job: {
            /**
             * App
             * @description The app that owns the type. None for a built-in type.
             */
            app?: string | null;
            /**
             * Args
             * @description Null for a sensitive job, and for a step whose arguments are not filled in yet.
             */
            args: {
                [key: string]: unknown;
            } | null;
            /** Attempt Count */
            attempt_count: number;
            /** Attempts */
            attempts: components["schemas"]["Attempt"][];
            /** Cancel Requested */
            cancel_requested: boolean;
            /**
             * Canvas
             * @description Its part in a Celery canvas: `group_index` in the first group, and `chord_body`.
             */
            canvas?: {
                [key: string]: unknown;
            } | null;
            /** Client */
            client: string;
            /** Concurrency Key */
            concurrency_key: string | null;
            /** Concurrency Limit */
            concurrency_limit: number;
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** @description Why it is retrying, dead or cancelled. */
            error: components["schemas"]["JobError"] | null;
            /**
             * Existed
             * @description True in the answer to a submission that made no job, because this one has its `unique_key`.
             * @default false
             */
            existed?: boolean;
            /** Expires At */
            expires_at: string | null;
            /** Finished At */
            finished_at: string | null;
            /** Id */
            id: string;
            /** Max Attempts */
            max_attempts: number | null;
            /** Positional */
            positional: unknown[] | null;
            /** Priority */
            priority: number;
            /**
             * Progress
             * @description From 0 to 100.
             */
            progress: number | null;
            /** Queue */
            queue: string;
            /** Result */
            result: unknown;
            /**
             * Run At
             * Format: date-time
             * @description When it is, or last was, due.
             */
            run_at: string;
            /** Schedule */
            schedule: string | null;
            /** Sensitive */
            sensitive: boolean;
            /**
             * State
             * @enum {string}
             */
            state: "waiting" | "scheduled" | "queued" | "running" | "retrying" | "succeeded" | "dead" | "cancelled";
            status: components["schemas"]["Status"] | null;
            /** Step */
            step: string | null;
            /**
             * Tagged
             * @description It came from a Celery call, so values such as dates are `{"__type__", "__value__"}` objects.
             * @default false
             */
            tagged?: boolean;
            /** Tags */
            tags: string[];
            /** Tenant */
            tenant: string;
            /** Timeout Seconds */
            timeout_seconds: number | null;
            /** Type */
            type: string;
            /**
             * Unique Key
             * @description Null for a sensitive job.
             */
            unique_key?: string | null;
            /** @description Set while its task is suspended. */
            waiting_for?: components["schemas"]["WaitingFor"] | null;
            /** Workflow */
            workflow: string | null;
        };
        /**
         * JobBatch
         * @description The jobs of a batch, in the order of the request.
         */
        JobBatch: {
            /** Jobs */
            jobs: components["schemas"]["JobSummary"][];
        };
        /**
         * JobError
         * @description Why a job or an attempt failed.
         */
        JobError: {
            /**
             * Job
             * @description For `StepFailed`, the step where the trouble began.
             */
            job?: string | null;
            /** Message */
            message: string;
            /** Module */
            module?: string | null;
            /** Traceback */
            traceback?: string | null;
            /**
             * Type
             * @description The exception's class, or a cause of Jobmesh's own.
             */
            type: string;
        };
        /**
         * JobLinkRequest
         * @description Asks for a signed link to a job's events.
         */
        JobLinkRequest: {
            /**
             * Ttl Seconds
             * @default 900
             */
            ttl_seconds?: number;
        };
        /**
         * JobLog
         * @description What a job's attempts logged, oldest first.
         */
        JobLog: {
            /** Logs */
            logs: components["schemas"]["LogLine"][];
        };
        /**
         * JobPage
         * @description Jobs, newest first.
         */
        JobPage: {
            /** Jobs */
            jobs: components["schemas"]["ListedJob"][];
            /**
             * Next Cursor
             * @description Null at the end. Only this marks the end: a page may be short, or even empty.
             */
            next_cursor: string | null;
        };
        /**
         * JobRequest
         * @description A job to run.
         */
        JobRequest: components["schemas"]["ImageResizeRequest"] | components["schemas"]["VideoTranscodeRequest"] | components["schemas"]["EmailSendRequest"] | components["schemas"]["WebhookDeliverRequest"] | components["schemas"]["PushSendRequest"] | components["schemas"]["TableParseRequest"] | components["schemas"]["ReportRenderRequest"] | components["schemas"]["TeamJobRequest"];
        /**
         * JobSummary
         * @description A job without its arguments and attempts.
         */
        JobSummary: {
            /**
             * App
             * @description The app that owns the type. None for a built-in type.
             */
            app?: string | null;
            /** Attempt Count */
            attempt_count: number;
            /** Cancel Requested */
            cancel_requested: boolean;
            /**
             * Canvas
             * @description Its part in a Celery canvas: `group_index` in the first group, and `chord_body`.
             */
            canvas?: {
                [key: string]: unknown;
            } | null;
            /** Client */
            client: string;
            /** Concurrency Key */
            concurrency_key: string | null;
            /** Concurrency Limit */
            concurrency_limit: number;
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** @description Why it is retrying, dead or cancelled. */
            error: components["schemas"]["JobError"] | null;
            /**
             * Existed
             * @description True in the answer to a submission that made no job, because this one has its `unique_key`.
             * @default false
             */
            existed?: boolean;
            /** Expires At */
            expires_at: string | null;
            /** Finished At */
            finished_at: string | null;
            /** Id */
            id: string;
            /** Max Attempts */
            max_attempts: number | null;
            /** Priority */
            priority: number;
            /**
             * Progress
             * @description From 0 to 100.
             */
            progress: number | null;
            /** Queue */
            queue: string;
            /** Result */
            result: unknown;
            /**
             * Run At
             * Format: date-time
             * @description When it is, or last was, due.
             */
            run_at: string;
            /** Schedule */
            schedule: string | null;
            /** Sensitive */
            sensitive: boolean;
            /**
             * State
             * @enum {string}
             */
            state: "waiting" | "scheduled" | "queued" | "running" | "retrying" | "succeeded" | "dead" | "cancelled";
            status: components["schemas"]["Status"] | null;
            /** Step */
            step: string | null;
            /** Tags */
            tags: string[];
            /** Tenant */
            tenant: string;
            /** Timeout Seconds */
            timeout_seconds: number | null;
            /** Type */
            type: string;
            /**
             * Unique Key
             * @description Null for a sensitive job.
             */
            unique_key?: string | null;
            /** @description Set while its task is suspended. */
            waiting_for?: components["schemas"]["WaitingFor"] | null;
            /** Workflow */
            workflow: string | null;
        };
        /**
         * JobType
         * @description A kind of job.
         */
        JobType: {
            /** App */
            app?: string | null;
            /** Built In */
            built_in: boolean;
            /**
             * Max Attempts
             * @description The default of a built-in type. A team's task decides for itself.
             */
            max_attempts: number | null;
            /**
             * Name
             * @description `APP:NAME` if several apps have a type of this name.
             */
            name: string;
            /** Queue */
            queue: string;
            /** Rate Limit Per Second */
            rate_limit_per_second: number | null;
            /**
             * Schema
             * @description The JSON Schema of its arguments.
             */
            schema: {
                [key: string]: unknown;
            };
            /** Timeout Seconds */
            timeout_seconds: number | null;
        };
        /**
         * Link
         * @description A URL that gives a file without an API key, until it expires.
         */
        Link: {
            /**
             * Expires At
             * Format: date-time
             */
            expires_at: string;
            /** Url */
            url: string;
        };
        /**
         * LinkRequest
         * @description Asks for a signed link to a file.
         */
        LinkRequest: {
            /**
             * Ttl Seconds
             * @default 3600
             */
            ttl_seconds?: number;
        };
        /**
         * ListedJob
         * @description A job in a listing.
         */
        ListedJob: {
            /**
             * App
             * @description The app that owns the type. None for a built-in type.
             */
            app?: string | null;
            /** Attempt Count */
            attempt_count: number;
            /** Cancel Requested */
            cancel_requested: boolean;
            /**
             * Canvas
             * @description Its part in a Celery canvas: `group_index` in the first group, and `chord_body`.
             */
            canvas?: {
                [key: string]: unknown;
            } | null;
            /** Client */
            client: string;
            /** Concurrency Key */
            concurrency_key: string | null;
            /** Concurrency Limit */
            concurrency_limit: number;
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** @description Why it is retrying, dead or cancelled. */
            error: components["schemas"]["JobError"] | null;
            /**
             * Existed
             * @description True in the answer to a submission that made no job, because this one has its `unique_key`.
             * @default false
             */
            existed?: boolean;
            /** Expires At */
            expires_at: string | null;
            /** Finished At */
            finished_at: string | null;
            /** Id */
            id: string;
            /** Max Attempts */
            max_attempts: number | null;
            /** Priority */
            priority: number;
            /**
             * Progress
             * @description From 0 to 100.
             */
            progress: number | null;
            /** Queue */
            queue: string;
            /** Result */
            result: unknown;
            /**
             * Run At
             * Format: date-time
             * @description When it is, or last was, due.
             */
            run_at: string;
            /** Schedule */
            schedule: string | null;
            /** Sensitive */
            sensitive: boolean;
            /**
             * State
             * @enum {string}
             */
            state: "waiting" | "scheduled" | "queued" | "running" | "retrying" | "succeeded" | "dead" | "cancelled";
            status: components["schemas"]["Status"] | null;
            /** Step */
            step: string | null;
            /**
             * Summary
             * @description What it is about: one line, made from its arguments. Null if it is sensitive or has none.
             */
            summary?: string | null;
            /** Tags */
            tags: string[];
            /** Tenant */
            tenant: string;
            /** Timeout Seconds */
            timeout_seconds: number | null;
            /** Type */
            type: string;
            /**
             * Unique Key
             * @description Null for a sensitive job.
             */
            unique_key?: string | null;
            /** @description Set while its task is suspended. */
            waiting_for?: components["schemas"]["WaitingFor"] | null;
            /** Workflow */
            workflow: string | null;
        };
        /**
         * LogLine
         * @description A line that a task logged.
         */
        LogLine: {
            /** Attempt */
            attempt: number;
            /** Level */
            level: string;
            /** Message */
            message: string;
            /**
             * Time
             * Format: date-time
             */
            time: string;
        };
        /**
         * Mailbox
         * @description An address, with the name that mail programs show for it.
         */
        Mailbox: {
            /** Email */
            email: string;
            /**
             * Name
             * @default null
             */
            name?: string | null;
        };
        /**
         * OutputAnswer
         * @description The attempts whose pieces were not all stored.
         */
        OutputAnswer: {
            /**
             * Refused
             * @description The reason, by token.
             */
            refused: {
                [key: string]: string;
            };
        };
        /**
         * OutputFile
         * @description A file that a job wrote.
         */
        OutputFile: {
            /** Content Type */
            content_type: string;
            /** Id */
            id: string;
            /**
             * Key
             * @description With `save_to`: where in `store` it lies.
             * @default null
             */
            key?: string | null;
            /** Name */
            name: string;
            /**
             * Size
             * @description In bytes.
             */
            size: number;
            /**
             * Store
             * @default null
             */
            store?: string | null;
            /**
             * Url
             * @description With `link_ttl_seconds`: a signed link.
             * @default null
             */
            url?: string | null;
            /**
             * Url Expires At
             * @default null
             */
            url_expires_at?: string | null;
        };
        /**
         * OutputRequest
         * @description Adds to the output of running jobs.
         */
        OutputRequest: {
            /** Jobs */
            jobs: components["schemas"]["WorkOutput"][];
        };
        /**
         * ParsedTable
         * @description The rows that `table.parse` read, and how it read them.
         */
        ParsedTable: {
            /** Columns */
            columns: components["schemas"]["ColumnInfo"][];
            detected?: components["schemas"]["Detected"];
            /**
             * Files
             * @description One JSON Lines file, with an object for each row.
             */
            files: components["schemas"]["OutputFile"][];
            /**
             * Notes
             * @description Doubts, such as why a column stayed text, each with the argument that settles it.
             * @default []
             */
            notes?: string[];
            /** Row Count */
            row_count: number;
            /**
             * Sheets
             * @description The names of all the workbook's sheets. Only `detected.sheet` was read.
             * @default []
             */
            sheets?: string[];
            /**
             * Skipped
             * @description Rows that are not data: up to 500 empty ones and 500 others.
             * @default []
             */
            skipped?: components["schemas"]["SkippedRow"][];
            /**
             * Skipped Count
             * @default 0
             */
            skipped_count?: number;
        };
        /**
         * ParseTable
         * @description Read a workbook, or a CSV, TSV, JSON or JSON Lines file, into typed rows.
         */
        ParseTable: {
            /**
             * Date Order
             * @description How to read `03/04/2026`.
             * @default null
             */
            date_order?: ("dmy" | "mdy") | null;
            /**
             * Decimal
             * @description The decimal mark.
             * @default null
             */
            decimal?: ("." | ",") | null;
            /**
             * Delimiter
             * @description The character between a CSV file's values.
             * @default null
             */
            delimiter?: string | null;
            /**
             * Encoding
             * @description The encoding of a text file that is not Unicode, such as `windows-1252`.
             * @default null
             */
            encoding?: string | null;
            /** File */
            file: string | components["schemas"]["StoreKey"];
            /**
             * Footer Rows
             * @description How many of the last non-empty rows are notes or totals. 0 keeps every note and total.
             * @default null
             */
            footer_rows?: number | null;
            /**
             * Format
             * @description The kind of the input file. By default its content decides.
             * @default null
             */
            format?: ("csv" | "xlsx" | "xlsb" | "xls" | "ods" | "json" | "jsonl") | null;
            /**
             * Header Row
             * @description The row that names the columns, from 1. 0 if there is none.
             * @default null
             */
            header_row?: number | null;
            /**
             * Keep Rows
             * @description The numbers of rows that are data, although they look like totals, balances or notes.
             * @default []
             */
            keep_rows?: number[];
            /**
             * Link Ttl Seconds
             * @description Give each output a signed `url` that lasts this long.
             * @default null
             */
            link_ttl_seconds?: number | null;
            /**
             * Missing
             * @description Texts that stand for no value, such as `n/a`. By default only an empty cell is missing.
             * @default []
             */
            missing?: string[];
            /**
             * @description Put the outputs in a named store.
             * @default null
             */
            save_to?: components["schemas"]["SaveTo"] | null;
            /**
             * Sheet
             * @description A sheet's name, or its position from 1. In a JSON object, the key that holds the rows.
             * @default null
             */
            sheet?: string | number | null;
            /**
             * Skip Rows
             * @description The numbers of rows that are not data, from 1.
             * @default []
             */
            skip_rows?: number[];
            /**
             * Types
             * @description Types by column name, or `text` to keep every column as text.
             * @default {}
             */
            types?: {
                [key: string]: "text" | "integer" | "decimal" | "boolean" | "date" | "datetime" | "time" | "duration";
            } | "text";
            /**
             * Unmarked Amounts
             * @description What an amount without DR or CR is, in a column where others are marked CR.
             * @default null
             */
            unmarked_amounts?: ("debit" | "credit") | null;
        };
        /**
         * Problem
         * @description An error, as RFC 9457 describes it.
         */
        Problem: {
            /** Detail */
            detail: string;
            /**
             * Errors
             * @description In a 422, each field at fault.
             * @default []
             */
            errors?: components["schemas"]["FieldFault"][];
            /**
             * Request Id
             * @default null
             */
            request_id?: string | null;
            /** Status */
            status: number;
            /** Title */
            title: string;
            /** Type */
            type: string;
        };
        /**
         * PushResult
         * @description Says under which id FCM accepted the message.
         */
        PushResult: {
            /**
             * Message Id
             * @description FCM's name for the message: `projects/PROJECT/messages/ID`.
             */
            message_id: string;
        };
        /**
         * PushSend
         * @description Send a push notification to one device, through Firebase Cloud Messaging.
         */
        PushSend: {
            /**
             * Android
             * @description FCM's `AndroidConfig`, passed on as it is.
             * @default null
             */
            android?: {
                [key: string]: unknown;
            } | null;
            /**
             * Apns
             * @description FCM's `ApnsConfig`, passed on as it is.
             * @default null
             */
            apns?: {
                [key: string]: unknown;
            } | null;
            /**
             * Body
             * @default null
             */
            body?: string | null;
            /**
             * Data
             * @description For the app. FCM carries only strings, so any other value arrives as its JSON text.
             */
            data?: {
                [key: string]: unknown;
            };
            /**
             * Device Token
             * @description The app's FCM registration token.
             * @default null
             */
            device_token?: string | null;
            /**
             * Image
             * @description A picture that the device downloads and shows.
             * @default null
             */
            image?: string | null;
            /**
             * Installation Id
             * @description The app's Firebase installation id, which FCM calls `fid`. Give this or `device_token`.
             * @default null
             */
            installation_id?: string | null;
            /**
             * Title
             * @default null
             */
            title?: string | null;
            /**
             * Webpush
             * @description FCM's `WebpushConfig`, passed on as it is.
             * @default null
             */
            webpush?: {
                [key: string]: unknown;
            } | null;
        };
        /**
         * PushSendRequest
         * @description A job of the type `push.send`.
         */
        PushSendRequest: {
            args: components["schemas"]["PushSend"];
            /**
             * Concurrency Key
             * @description At most `concurrency_limit` jobs with this key run at once.
             * @default null
             */
            concurrency_key?: string | null;
            /**
             * Concurrency Limit
             * @description By default 1.
             * @default null
             */
            concurrency_limit?: number | null;
            /**
             * Debounce Max Seconds
             * @description Calls put a debounced job off no further than this long after the first.
             * @default null
             */
            debounce_max_seconds?: number | null;
            /**
             * Debounce Seconds
             * @description With `unique_key`: start this long after the last call, and with that call's arguments.
             * @default null
             */
            debounce_seconds?: number | null;
            /**
             * Delay Seconds
             * @description Start no sooner than this long from now.
             * @default null
             */
            delay_seconds?: number | null;
            /**
             * Expires At
             * @description Cancel the job rather than start it after this, by a retry too. Nor can it be replayed then.
             * @default null
             */
            expires_at?: string | null;
            /**
             * Expires In Seconds
             * @description In place of `expires_at`: that time, counted from the submission. A repeat keeps the first one's.
             * @default null
             */
            expires_in_seconds?: number | null;
            /**
             * Id
             * @description An id of the submitter's own, as Celery's `task_id`. Repeating the request gives the same job.
             * @default null
             */
            id?: string | null;
            /**
             * Max Attempts
             * @description Caps the attempts, the first included. By default the type's own.
             * @default null
             */
            max_attempts?: number | null;
            /**
             * Priority
             * @description Higher goes first.
             * @default 5
             */
            priority?: number;
            /**
             * Run At
             * @description Start no sooner than this. Not together with `delay_seconds`.
             * @default null
             */
            run_at?: string | null;
            /**
             * Sensitive
             * @description Never show the arguments, and erase them when the job succeeds or expires.
             * @default null
             */
            sensitive?: boolean | null;
            /**
             * Tags
             * @description Labels to find the job by.
             */
            tags?: string[];
            /**
             * Tenant
             * @description At equal priority, tenants take turns. By default the client's name.
             * @default null
             */
            tenant?: string | null;
            /**
             * Timeout Seconds
             * @description How long one attempt may run. By default the type's own.
             * @default null
             */
            timeout_seconds?: number | null;
            /** @constant */
            type: "push.send";
            /**
             * Unique Key
             * @description While the client has an unended job of this type and key, the answer is that job.
             * @default null
             */
            unique_key?: string | null;
        };
        /**
         * Queue
         * @description A queue's figures, over all clients.
         */
        Queue: {
            /** Dead */
            dead: number;
            /**
             * Depth
             * @description Jobs that are due and have not started.
             */
            depth: number;
            /**
             * Held Until
             * @description Set while a worker holds the queue back, because no job of it can succeed. Jobs start again then.
             */
            held_until?: string | null;
            /**
             * Hold Reason
             * @description Why it is held, such as the mail server's words about a quota.
             */
            hold_reason?: string | null;
            /** Name */
            name: string;
            /** Oldest Age Seconds */
            oldest_age_seconds: number;
            /** Paused */
            paused: boolean;
            /** Rate Limit Per Second */
            rate_limit_per_second: number | null;
            /** Running */
            running: number;
            /** Slots */
            slots: number;
            /** Workers */
            workers: number;
        };
        /**
         * QueueChange
         * @description Changes a queue. A field that is left out stays as it is.
         */
        QueueChange: {
            /**
             * Paused
             * @description Once the call has returned, no further job starts. Running ones finish, and new ones are accepted.
             * @default null
             */
            paused?: boolean | null;
            /**
             * Rate Limit Per Second
             * @description How many jobs may start each second, over all workers. Null lifts an admin's limit.
             * @default null
             */
            rate_limit_per_second?: number | null;
        };
        /**
         * QueueList
         * @description Every queue.
         */
        QueueList: {
            /** Queues */
            queues: components["schemas"]["Queue"][];
        };
        /**
         * RecipientResult
         * @description Says what the SMTP server answered for one recipient.
         */
        RecipientResult: {
            /**
             * Email
             * @description Null if the job is sensitive.
             */
            email: string | null;
            /**
             * Place
             * @description Where the arguments name this recipient, such as `cc.0`.
             */
            place: string;
            /**
             * Reply
             * @description The SMTP server's words.
             */
            reply: string;
            /**
             * Status
             * @enum {string}
             */
            status: "accepted" | "deferred" | "refused";
        };
        /**
         * RenderedReport
         * @description The files that `report.render` made.
         */
        RenderedReport: {
            /**
             * Columns
             * @default []
             */
            columns?: components["schemas"]["ColumnInfo"][];
            detected?: components["schemas"]["Detected"];
            /**
             * Files
             * @description In the order of `formats`.
             */
            files: components["schemas"]["OutputFile"][];
            /**
             * Notes
             * @description Doubts, such as why a column stayed text, each with the argument that settles it.
             * @default []
             */
            notes?: string[];
            /**
             * Pages
             * @default null
             */
            pages?: number | null;
            /**
             * Row Count
             * @description The rows that the report shows, without its totals. Null for a document.
             * @default null
             */
            row_count?: number | null;
            /**
             * Sheets
             * @description The names of all the workbook's sheets. Only `detected.sheet` was read.
             * @default []
             */
            sheets?: string[];
            /**
             * Skipped
             * @description Rows that are not data: up to 500 empty ones and 500 others.
             * @default []
             */
            skipped?: components["schemas"]["SkippedRow"][];
            /**
             * Skipped Count
             * @default 0
             */
            skipped_count?: number;
            /**
             * Totals
             * @description Each aggregate over all rows, as text so that it stays exact.
             * @default {}
             */
            totals?: {
                [key: string]: string | null;
            };
        };
        /**
         * RenderReport
         * @description Render one of `file`, `rows`, `report` or `template`.
         */
        RenderReport: {
            /**
             * Aggregates
             * @description `{column: function}`, or a list of `{column, function}`. With `group_by`, the default is a count.
             * @default []
             */
            aggregates?: components["schemas"]["Aggregate"][] | {
                [key: string]: ("sum" | "count" | "mean" | "min" | "max") | ("sum" | "count" | "mean" | "min" | "max")[];
            };
            /** @default null */
            chart?: components["schemas"]["Chart"] | ("bar" | "line") | boolean | null;
            /**
             * Columns
             * @description The columns to show, in order, when nothing is grouped. By default all.
             * @default []
             */
            columns?: string | string[];
            /**
             * Data
             * @description What the template is filled with.
             * @default {}
             */
            data?: {
                [key: string]: unknown;
            };
            /**
             * Date Order
             * @description How to read `03/04/2026`.
             * @default null
             */
            date_order?: ("dmy" | "mdy") | null;
            /**
             * Decimal
             * @description The decimal mark.
             * @default null
             */
            decimal?: ("." | ",") | null;
            /**
             * Delimiter
             * @description The character between a CSV file's values.
             * @default null
             */
            delimiter?: string | null;
            /**
             * Encoding
             * @description The encoding of a text file that is not Unicode, such as `windows-1252`.
             * @default null
             */
            encoding?: string | null;
            /**
             * File
             * @description A table, read as `table.parse` reads it.
             * @default null
             */
            file?: string | components["schemas"]["StoreKey"] | null;
            /**
             * Footer Rows
             * @description How many of the last non-empty rows are notes or totals. 0 keeps every note and total.
             * @default null
             */
            footer_rows?: number | null;
            /**
             * Format
             * @description The kind of the input file. By default its content decides.
             * @default null
             */
            format?: ("csv" | "xlsx" | "xlsb" | "xls" | "ods" | "json" | "jsonl") | null;
            /**
             * Formats
             * @default [
             *       "pdf"
             *     ]
             */
            formats?: ("pdf" | "xlsx" | "csv") | ("pdf" | "xlsx" | "csv")[];
            /**
             * Group By
             * @description Give one row for each value of these columns.
             * @default []
             */
            group_by?: string | string[];
            /**
             * Header Row
             * @description The row that names the columns, from 1. 0 if there is none.
             * @default null
             */
            header_row?: number | null;
            /**
             * Keep Rows
             * @description The numbers of rows that are data, although they look like totals, balances or notes.
             * @default []
             */
            keep_rows?: number[];
            /**
             * Link Ttl Seconds
             * @description Give each output a signed `url` that lasts this long.
             * @default null
             */
            link_ttl_seconds?: number | null;
            /**
             * Missing
             * @description Texts that stand for no value, such as `n/a`. By default only an empty cell is missing.
             * @default []
             */
            missing?: string[];
            /**
             * Paper
             * @default a4
             * @enum {string}
             */
            paper?: "a4" | "letter";
            /**
             * Params
             * @description The named report's parameters.
             * @default {}
             */
            params?: {
                [key: string]: unknown;
            };
            /**
             * Report
             * @description A query that the operator has named.
             * @default null
             */
            report?: string | null;
            /**
             * Rows
             * @description Objects, or arrays of which the first names the columns.
             * @default null
             */
            rows?: ({
                [key: string]: unknown;
            } | unknown[])[] | null;
            /**
             * @description Put the outputs in a named store.
             * @default null
             */
            save_to?: components["schemas"]["SaveTo"] | null;
            /**
             * Sheet
             * @description A sheet's name, or its position from 1. In a JSON object, the key that holds the rows.
             * @default null
             */
            sheet?: string | number | null;
            /**
             * Skip Rows
             * @description The numbers of rows that are not data, from 1.
             * @default []
             */
            skip_rows?: number[];
            /**
             * Subtitle
             * @default null
             */
            subtitle?: string | null;
            /**
             * Template
             * @description A Typst template, such as `invoice`.
             * @default null
             */
            template?: string | null;
            /**
             * Title
             * @default null
             */
            title?: string | null;
            /**
             * Totals
             * @description End with the aggregates over all rows.
             * @default true
             */
            totals?: boolean;
            /**
             * Types
             * @description Types by column name, or `text` to keep every column as text.
             * @default {}
             */
            types?: {
                [key: string]: "text" | "integer" | "decimal" | "boolean" | "date" | "datetime" | "time" | "duration";
            } | "text";
            /**
             * Unmarked Amounts
             * @description What an amount without DR or CR is, in a column where others are marked CR.
             * @default null
             */
            unmarked_amounts?: ("debit" | "credit") | null;
        };
        /**
         * RenewAnswer
         * @description The attempts that must stop.
         */
        RenewAnswer: {
            /**
             * Stop
             * @description The tokens of the jobs that were cancelled, or are no longer held.
             */
            stop: string[];
        };
        /**
         * RenewRequest
         * @description Extends the leases of running jobs.
         */
        RenewRequest: {
            /** Jobs */
            jobs: components["schemas"]["WorkReport"][];
        };
        /**
         * ReplayRequest
         * @description Where a durable task resumes. By default that is the step that failed.
         */
        ReplayRequest: {
            /**
             * From Step
             * @description Forget the step of this name, and the steps after it.
             * @default null
             */
            from_step?: string | null;
            /**
             * Occurrence
             * @description Which use of that name, if the task used it more than once.
             * @default 1
             */
            occurrence?: number;
        };
        /**
         * ReportRenderRequest
         * @description A job of the type `report.render`.
         */
        ReportRenderRequest: {
            args: components["schemas"]["RenderReport"];
            /**
             * Concurrency Key
             * @description At most `concurrency_limit` jobs with this key run at once.
             * @default null
             */
            concurrency_key?: string | null;
            /**
             * Concurrency Limit
             * @description By default 1.
             * @default null
             */
            concurrency_limit?: number | null;
            /**
             * Debounce Max Seconds
             * @description Calls put a debounced job off no further than this long after the first.
             * @default null
             */
            debounce_max_seconds?: number | null;
            /**
             * Debounce Seconds
             * @description With `unique_key`: start this long after the last call, and with that call's arguments.
             * @default null
             */
            debounce_seconds?: number | null;
            /**
             * Delay Seconds
             * @description Start no sooner than this long from now.
             * @default null
             */
            delay_seconds?: number | null;
            /**
             * Expires At
             * @description Cancel the job rather than start it after this, by a retry too. Nor can it be replayed then.
             * @default null
             */
            expires_at?: string | null;
            /**
             * Expires In Seconds
             * @description In place of `expires_at`: that time, counted from the submission. A repeat keeps the first one's.
             * @default null
             */
            expires_in_seconds?: number | null;
            /**
             * Id
             * @description An id of the submitter's own, as Celery's `task_id`. Repeating the request gives the same job.
             * @default null
             */
            id?: string | null;
            /**
             * Max Attempts
             * @description Caps the attempts, the first included. By default the type's own.
             * @default null
             */
            max_attempts?: number | null;
            /**
             * Priority
             * @description Higher goes first.
             * @default 5
             */
            priority?: number;
            /**
             * Run At
             * @description Start no sooner than this. Not together with `delay_seconds`.
             * @default null
             */
            run_at?: string | null;
            /**
             * Sensitive
             * @description Never show the arguments, and erase them when the job succeeds or expires.
             * @default null
             */
            sensitive?: boolean | null;
            /**
             * Tags
             * @description Labels to find the job by.
             */
            tags?: string[];
            /**
             * Tenant
             * @description At equal priority, tenants take turns. By default the client's name.
             * @default null
             */
            tenant?: string | null;
            /**
             * Timeout Seconds
             * @description How long one attempt may run. By default the type's own.
             * @default null
             */
            timeout_seconds?: number | null;
            /** @constant */
            type: "report.render";
            /**
             * Unique Key
             * @description While the client has an unended job of this type and key, the answer is that job.
             * @default null
             */
            unique_key?: string | null;
        };
        /**
         * ResizeImage
         * @description Make upright sRGB pictures, without metadata, from a JPEG, PNG, WebP, AVIF, GIF, TIFF or HEIC.
         */
        ResizeImage: {
            /** File */
            file: string | components["schemas"]["StoreKey"];
            /**
             * Link Ttl Seconds
             * @description Give each output a signed `url` that lasts this long.
             * @default null
             */
            link_ttl_seconds?: number | null;
            /** Outputs */
            outputs: components["schemas"]["ImageOutput"][];
            /**
             * @description Put the outputs in a named store.
             * @default null
             */
            save_to?: components["schemas"]["SaveTo"] | null;
        };
        /**
         * RevocationRequest
         * @description Jobs to cancel, now and if they are submitted in the next three hours.
         */
        RevocationRequest: {
            /** Ids */
            ids?: string[];
            /**
             * Running
             * @description Also stop the jobs that are running.
             * @default false
             */
            running?: boolean;
            /**
             * Stamps
             * @description The values of each stamp. A job that has any of them is cancelled.
             */
            stamps?: {
                [key: string]: (string | boolean | number)[];
            };
        };
        /**
         * Rotation
         * @description Replaces a signing secret.
         */
        Rotation: {
            /**
             * Overlap Seconds
             * @description How long earlier secrets go on signing beside the new one. Give 0 if one has leaked.
             * @default 86400
             */
            overlap_seconds?: number;
            /**
             * Secret
             * @description The secret to change to. By default a new one is made.
             * @default null
             */
            secret?: string | null;
        };
        /**
         * SavedGroup
         * @description A Celery `GroupResult`.
         */
        SavedGroup: {
            /**
             * Members
             * @description What its `as_tuple()` returns, or null for a group that has been deleted.
             */
            members: unknown[] | null;
        };
        /**
         * SaveTo
         * @description Outputs go to `<prefix>/<job id>/<name>` in a named store, where they are never pruned.
         */
        SaveTo: {
            /**
             * Prefix
             * @default
             */
            prefix?: string;
            /** Store */
            store: string;
        };
        /**
         * Schedule
         * @description A schedule. A sensitive job's `args` are null.
         */
        Schedule: {
            /** Client */
            client: string;
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** Cron */
            cron: string | null;
            /** Every Seconds */
            every_seconds: number | null;
            /** Expires After Seconds */
            expires_after_seconds: number | null;
            /** Job */
            job: {
                [key: string]: unknown;
            } | null;
            /** @description Set if a tick since the last run has submitted nothing. */
            last_error: components["schemas"]["TickError"] | null;
            /** Last Job */
            last_job: string | null;
            /** Last Run At */
            last_run_at: string | null;
            /**
             * Last State
             * @description The state of the last run, unless that has been pruned.
             */
            last_state: ("waiting" | "scheduled" | "queued" | "running" | "retrying" | "succeeded" | "dead" | "cancelled") | null;
            /** Last Workflow */
            last_workflow: string | null;
            /** Managed By */
            managed_by: string | null;
            /**
             * Missed
             * @enum {string}
             */
            missed: "latest" | "skip" | "all";
            /** Name */
            name: string;
            /**
             * Next Run At
             * @description Null while it is paused.
             */
            next_run_at: string | null;
            /**
             * Overlap
             * @enum {string}
             */
            overlap: "allow" | "skip";
            /** Paused */
            paused: boolean;
            /** Timezone */
            timezone: string;
            /**
             * Types
             * @description The job types that it submits.
             */
            types: string[];
            /** Workflow */
            workflow: {
                [key: string]: unknown;
            } | null;
        };
        /**
         * ScheduleChange
         * @description Pauses or resumes a schedule.
         */
        ScheduleChange: {
            /** Paused */
            paused: boolean;
        };
        /**
         * SchedulePage
         * @description Schedules, newest first.
         */
        SchedulePage: {
            /** Next Cursor */
            next_cursor: string | null;
            /** Schedules */
            schedules: components["schemas"]["ScheduleSummary"][];
        };
        /**
         * ScheduleRequest
         * @description A job or a workflow to submit again and again.
         */
        ScheduleRequest: {
            /**
             * Cron
             * @description Minute, hour, day of month, month and day of week, or a nickname such as `@daily`.
             * @default null
             */
            cron?: string | null;
            /**
             * Every Seconds
             * @description In place of `cron`. The first tick comes this long from now.
             * @default null
             */
            every_seconds?: number | null;
            /**
             * Expires After Seconds
             * @description Cancel a run's jobs rather than start them later than this after the tick.
             * @default null
             */
            expires_after_seconds?: number | null;
            /**
             * @description In its arguments, `{"$tick": "date"}` or `{"$tick": "time"}` is the tick, in `timezone`.
             *
             *     `{"$literal": VALUE}` is that value, whatever keys it has.
             * @default null
             */
            job?: components["schemas"]["JobRequest"] | null;
            /**
             * Managed By
             * @description Names the program that keeps this schedule up to date, so that it can find its own.
             * @default null
             */
            managed_by?: string | null;
            /**
             * Missed
             * @description Which of the ticks that passed during an outage are made up for.
             * @default latest
             * @enum {string}
             */
            missed?: "latest" | "skip" | "all";
            /**
             * Overlap
             * @description With `skip`, a tick submits nothing while the last run has not ended.
             * @default allow
             * @enum {string}
             */
            overlap?: "allow" | "skip";
            /**
             * Paused
             * @description By default a new schedule runs, and one that exists stays as it is.
             * @default null
             */
            paused?: boolean | null;
            /**
             * Timezone
             * @description For `cron` and `$tick`.
             * @default UTC
             */
            timezone?: string;
            /**
             * @description In place of `job`.
             * @default null
             */
            workflow?: components["schemas"]["WorkflowRequest"] | null;
        };
        /**
         * ScheduleRun
         * @description What running a schedule by hand submitted: one of the two.
         */
        ScheduleRun: {
            job: components["schemas"]["Job"] | null;
            workflow: components["schemas"]["Workflow"] | null;
        };
        /**
         * ScheduleSummary
         * @description A schedule without its job or workflow.
         */
        ScheduleSummary: {
            /** Client */
            client: string;
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** Cron */
            cron: string | null;
            /** Every Seconds */
            every_seconds: number | null;
            /** Expires After Seconds */
            expires_after_seconds: number | null;
            /** @description Set if a tick since the last run has submitted nothing. */
            last_error: components["schemas"]["TickError"] | null;
            /** Last Job */
            last_job: string | null;
            /** Last Run At */
            last_run_at: string | null;
            /**
             * Last State
             * @description The state of the last run, unless that has been pruned.
             */
            last_state: ("waiting" | "scheduled" | "queued" | "running" | "retrying" | "succeeded" | "dead" | "cancelled") | null;
            /** Last Workflow */
            last_workflow: string | null;
            /** Managed By */
            managed_by: string | null;
            /**
             * Missed
             * @enum {string}
             */
            missed: "latest" | "skip" | "all";
            /** Name */
            name: string;
            /**
             * Next Run At
             * @description Null while it is paused.
             */
            next_run_at: string | null;
            /**
             * Overlap
             * @enum {string}
             */
            overlap: "allow" | "skip";
            /** Paused */
            paused: boolean;
            /** Timezone */
            timezone: string;
            /**
             * Types
             * @description The job types that it submits.
             */
            types: string[];
        };
        /**
         * Secret
         * @description A secret that signs webhooks.
         */
        Secret: {
            /** Secret */
            secret: string;
        };
        /**
         * SentEvent
         * @description An event that is stored. The job takes it at its next wait for that name.
         */
        SentEvent: {
            /** Job */
            job: string;
            /** Name */
            name: string;
        };
        /**
         * SkippedRow
         * @description A row that was left out because it is not data.
         */
        SkippedRow: {
            /** Reason */
            reason: string;
            /**
             * Row
             * @description Its number in the file, from 1, as a spreadsheet shows it.
             */
            row: number;
            /**
             * Text
             * @description Its first 200 characters.
             */
            text: string;
        };
        /**
         * SourceImage
         * @description Describes the picture that was read.
         */
        SourceImage: {
            /** Format */
            format: string;
            /** Frames */
            frames: number;
            /** Height */
            height: number;
            /**
             * Width
             * @description Of the upright picture.
             */
            width: number;
        };
        /**
         * Status
         * @description What the task last passed to `update_state`.
         */
        Status: {
            /** Meta */
            meta?: unknown;
            /** State */
            state?: string | null;
        };
        /**
         * StepEdge
         * @description One step waits for another.
         */
        StepEdge: {
            /** From */
            from: string;
            /**
             * On End
             * @description It waits for the step to end in any way.
             * @default false
             */
            on_end?: boolean;
            /** On Failure */
            on_failure: boolean;
            /** To */
            to: string;
        };
        /**
         * StepOutline
         * @description A step whose job did not fit into the answer.
         */
        StepOutline: {
            /** Id */
            id: string;
            /** Queue */
            queue: string;
            /**
             * State
             * @enum {string}
             */
            state: "waiting" | "scheduled" | "queued" | "running" | "retrying" | "succeeded" | "dead" | "cancelled";
            /** Step */
            step: string;
            /** Type */
            type: string;
        };
        /**
         * StepRequest
         * @description A job in a workflow. In its arguments, `{"$from": STEP, "path": POINTER}` is part of a result.
         *
         *     `{"$literal": VALUE}` is that value, whatever keys it has.
         */
        StepRequest: {
            /**
             * After
             * @description Steps that must succeed first. One that a `$from` names need not be listed.
             */
            after?: string[];
            /**
             * After End
             * @description Steps that must end first, in any way. With `after_failure`, this one waits until the steps of both
             *     lists have ended, and runs if any of them is dead.
             */
            after_end?: string[];
            /**
             * After Failure
             * @description One step that must go dead first. If that ends otherwise, this one is skipped.
             */
            after_failure?: string[];
            /**
             * Args
             * @description The type's arguments.
             */
            args?: {
                [key: string]: unknown;
            };
            /**
             * @description Set by a Celery call. Such a step inherits the tags of the steps that it waits for.
             * @default null
             */
            canvas?: components["schemas"]["CanvasPart"] | null;
            /**
             * Celery
             * @description The rest of a Celery call, which only the worker reads. Not for built-in types.
             * @default null
             */
            celery?: {
                [key: string]: unknown;
            } | null;
            /**
             * Concurrency Key
             * @description At most `concurrency_limit` jobs with this key run at once.
             * @default null
             */
            concurrency_key?: string | null;
            /**
             * Concurrency Limit
             * @description By default 1.
             * @default null
             */
            concurrency_limit?: number | null;
            /**
             * Debounce Max Seconds
             * @description Calls put a debounced job off no further than this long after the first.
             * @default null
             */
            debounce_max_seconds?: number | null;
            /**
             * Debounce Seconds
             * @description With `unique_key`: start this long after the last call, and with that call's arguments.
             * @default null
             */
            debounce_seconds?: number | null;
            /**
             * Delay Seconds
             * @description Start no sooner than this long from now.
             * @default null
             */
            delay_seconds?: number | null;
            /**
             * Expires At
             * @description Cancel the job rather than start it after this, by a retry too. Nor can it be replayed then.
             * @default null
             */
            expires_at?: string | null;
            /**
             * Expires In Seconds
             * @description In place of `expires_at`: that time, counted from the submission. A repeat keeps the first one's.
             * @default null
             */
            expires_in_seconds?: number | null;
            /**
             * Id
             * @description An id of the submitter's own, as Celery's `task_id`. Repeating the request gives the same job.
             * @default null
             */
            id?: string | null;
            /**
             * Max Attempts
             * @description Caps the attempts, the first included. By default the type's own.
             * @default null
             */
            max_attempts?: number | null;
            /**
             * Positional
             * @description A Celery call's positional arguments. Not for built-in types.
             * @default null
             */
            positional?: unknown[] | null;
            /**
             * Priority
             * @description Higher goes first.
             * @default 5
             */
            priority?: number;
            /**
             * Queue
             * @description Another queue than the type's own. A worker must have registered it.
             * @default null
             */
            queue?: string | null;
            /**
             * Run At
             * @description Start no sooner than this. Not together with `delay_seconds`.
             * @default null
             */
            run_at?: string | null;
            /**
             * Sensitive
             * @description Never show the arguments, and erase them when the job succeeds or expires.
             * @default null
             */
            sensitive?: boolean | null;
            /**
             * Tags
             * @description Labels to find the job by.
             */
            tags?: string[];
            /**
             * Tenant
             * @description At equal priority, tenants take turns. By default the client's name.
             * @default null
             */
            tenant?: string | null;
            /**
             * Timeout Seconds
             * @description How long one attempt may run. By default the type's own.
             * @default null
             */
            timeout_seconds?: number | null;
            /**
             * Type
             * @description One of `GET /v1/types`.
             */
            type: string;
            /**
             * Unique Key
             * @description While the client has an unended job of this type and key, the answer is that job.
             * @default null
             */
            unique_key?: string | null;
        };
        /**
         * StoreKey
         * @description An object in a store that the operator has named.
         */
        StoreKey: {
            /** Key */
            key: string;
            /** Store */
            store: string;
        };
        /**
         * TableParseRequest
         * @description A job of the type `table.parse`.
         */
        TableParseRequest: {
            args: components["schemas"]["ParseTable"];
            /**
             * Concurrency Key
             * @description At most `concurrency_limit` jobs with this key run at once.
             * @default null
             */
            concurrency_key?: string | null;
            /**
             * Concurrency Limit
             * @description By default 1.
             * @default null
             */
            concurrency_limit?: number | null;
            /**
             * Debounce Max Seconds
             * @description Calls put a debounced job off no further than this long after the first.
             * @default null
             */
            debounce_max_seconds?: number | null;
            /**
             * Debounce Seconds
             * @description With `unique_key`: start this long after the last call, and with that call's arguments.
             * @default null
             */
            debounce_seconds?: number | null;
            /**
             * Delay Seconds
             * @description Start no sooner than this long from now.
             * @default null
             */
            delay_seconds?: number | null;
            /**
             * Expires At
             * @description Cancel the job rather than start it after this, by a retry too. Nor can it be replayed then.
             * @default null
             */
            expires_at?: string | null;
            /**
             * Expires In Seconds
             * @description In place of `expires_at`: that time, counted from the submission. A repeat keeps the first one's.
             * @default null
             */
            expires_in_seconds?: number | null;
            /**
             * Id
             * @description An id of the submitter's own, as Celery's `task_id`. Repeating the request gives the same job.
             * @default null
             */
            id?: string | null;
            /**
             * Max Attempts
             * @description Caps the attempts, the first included. By default the type's own.
             * @default null
             */
            max_attempts?: number | null;
            /**
             * Priority
             * @description Higher goes first.
             * @default 5
             */
            priority?: number;
            /**
             * Run At
             * @description Start no sooner than this. Not together with `delay_seconds`.
             * @default null
             */
            run_at?: string | null;
            /**
             * Sensitive
             * @description Never show the arguments, and erase them when the job succeeds or expires.
             * @default null
             */
            sensitive?: boolean | null;
            /**
             * Tags
             * @description Labels to find the job by.
             */
            tags?: string[];
            /**
             * Tenant
             * @description At equal priority, tenants take turns. By default the client's name.
             * @default null
             */
            tenant?: string | null;
            /**
             * Timeout Seconds
             * @description How long one attempt may run. By default the type's own.
             * @default null
             */
            timeout_seconds?: number | null;
            /** @constant */
            type: "table.parse";
            /**
             * Unique Key
             * @description While the client has an unended job of this type and key, the answer is that job.
             * @default null
             */
            unique_key?: string | null;
        };
        /**
         * TaskStep
         * @description A step of a durable task.
         */
        TaskStep: {
            /**
             * Children
             * @description The ids of the jobs that it started.
             */
            children: string[];
            error: components["schemas"]["JobError"] | null;
            /** Finished At */
            finished_at: string | null;
            /**
             * Kind
             * @description `run` started children. `call` submitted jobs, which the task does not wait for.
             * @enum {string}
             */
            kind: "step" | "sleep" | "event" | "run" | "call";
            /** Name */
            name: string;
            /**
             * Occurrence
             * @description 1 for the first use of the name, 2 for the second, and so on.
             */
            occurrence: number;
            /**
             * Result
             * @description Null for a sensitive job. Values such as dates are `{"__type__", "__value__"}` objects.
             */
            result: unknown;
            /**
             * Started At
             * Format: date-time
             */
            started_at: string;
            /**
             * State
             * @enum {string}
             */
            state: "waiting" | "retrying" | "succeeded" | "failed" | "timed_out";
            /**
             * Tries
             * @description How often its function has been called.
             */
            tries: number;
            /**
             * Wake At
             * @description When its sleep, timeout or backoff ends.
             */
            wake_at: string | null;
        };
        /**
         * TaskStepPage
         * @description A job's steps, in the order in which they began.
         */
        TaskStepPage: {
            /**
             * Next Cursor
             * @description Null at the end.
             */
            next_cursor: string | null;
            /** Steps */
            steps: components["schemas"]["TaskStep"][];
        };
        /**
         * TeamJobRequest
         * @description A job of a team's own type.
         */
        TeamJobRequest: {
            /**
             * Args
             * @description The type's arguments.
             */
            args?: {
                [key: string]: unknown;
            };
            /**
             * Celery
             * @description The rest of a Celery call, which only the worker reads. Not for built-in types.
             * @default null
             */
            celery?: {
                [key: string]: unknown;
            } | null;
            /**
             * Concurrency Key
             * @description At most `concurrency_limit` jobs with this key run at once.
             * @default null
             */
            concurrency_key?: string | null;
            /**
             * Concurrency Limit
             * @description By default 1.
             * @default null
             */
            concurrency_limit?: number | null;
            /**
             * Debounce Max Seconds
             * @description Calls put a debounced job off no further than this long after the first.
             * @default null
             */
            debounce_max_seconds?: number | null;
            /**
             * Debounce Seconds
             * @description With `unique_key`: start this long after the last call, and with that call's arguments.
             * @default null
             */
            debounce_seconds?: number | null;
            /**
             * Delay Seconds
             * @description Start no sooner than this long from now.
             * @default null
             */
            delay_seconds?: number | null;
            /**
             * Expires At
             * @description Cancel the job rather than start it after this, by a retry too. Nor can it be replayed then.
             * @default null
             */
            expires_at?: string | null;
            /**
             * Expires In Seconds
             * @description In place of `expires_at`: that time, counted from the submission. A repeat keeps the first one's.
             * @default null
             */
            expires_in_seconds?: number | null;
            /**
             * Id
             * @description An id of the submitter's own, as Celery's `task_id`. Repeating the request gives the same job.
             * @default null
             */
            id?: string | null;
            /**
             * Max Attempts
             * @description Caps the attempts, the first included. By default the type's own.
             * @default null
             */
            max_attempts?: number | null;
            /**
             * Positional
             * @description A Celery call's positional arguments. Not for built-in types.
             * @default null
             */
            positional?: unknown[] | null;
            /**
             * Priority
             * @description Higher goes first.
             * @default 5
             */
            priority?: number;
            /**
             * Queue
             * @description Another queue than the type's own. A worker must have registered it.
             * @default null
             */
            queue?: string | null;
            /**
             * Run At
             * @description Start no sooner than this. Not together with `delay_seconds`.
             * @default null
             */
            run_at?: string | null;
            /**
             * Sensitive
             * @description Never show the arguments, and erase them when the job succeeds or expires.
             * @default null
             */
            sensitive?: boolean | null;
            /**
             * Tags
             * @description Labels to find the job by.
             */
            tags?: string[];
            /**
             * Tenant
             * @description At equal priority, tenants take turns. By default the client's name.
             * @default null
             */
            tenant?: string | null;
            /**
             * Timeout Seconds
             * @description How long one attempt may run. By default the type's own.
             * @default null
             */
            timeout_seconds?: number | null;
            /**
             * Type
             * @description One of `GET /v1/types`.
             */
            type: string;
            /**
             * Unique Key
             * @description While the client has an unended job of this type and key, the answer is that job.
             * @default null
             */
            unique_key?: string | null;
        };
        /**
         * TenantWeight
         * @description A tenant, and how many jobs it starts in its turn among its client's tenants.
         */
        TenantWeight: {
            /** Tenant */
            tenant: string;
            /** Weight */
            weight: number;
        };
        /**
         * TenantWeights
         * @description The weight of each tenant that has more than the default of 1.
         */
        TenantWeights: {
            /** Weights */
            weights: {
                [key: string]: number;
            };
        };
        /**
         * TickError
         * @description Why a tick submitted nothing.
         */
        TickError: {
            /** Message */
            message: string;
            /**
             * Tick
             * Format: date-time
             */
            tick: string;
            /**
             * Type
             * @description `TickSkipped` if the schedule's own rules left it out.
             */
            type: string;
        };
        /**
         * TranscodeVideo
         * @description Make an MP4 (H.264 and AAC) that plays in any browser, and a poster.
         */
        TranscodeVideo: {
            /** File */
            file: string | components["schemas"]["StoreKey"];
            /**
             * Link Ttl Seconds
             * @description Give each output a signed `url` that lasts this long.
             * @default null
             */
            link_ttl_seconds?: number | null;
            /**
             * Resolution
             * @description The shorter side in pixels. A smaller video is not enlarged.
             * @default 720
             */
            resolution?: number;
            /**
             * @description Put the outputs in a named store.
             * @default null
             */
            save_to?: components["schemas"]["SaveTo"] | null;
        };
        /**
         * TypeChange
         * @description Changes a job type. A field that is left out stays as it is.
         */
        TypeChange: {
            /**
             * Rate Limit Per Second
             * @description How many jobs may start each second, over all workers. Null lifts an admin's limit.
             * @default null
             */
            rate_limit_per_second?: number | null;
        };
        /**
         * TypeList
         * @description The job types that the caller may submit.
         */
        TypeList: {
            /** Types */
            types: components["schemas"]["JobType"][];
        };
        /**
         * TypeRegistration
         * @description A job type that workers run over HTTP.
         */
        TypeRegistration: {
            /** Queue */
            queue: string;
            /**
             * Schema
             * @description The JSON Schema (draft 2020-12) that a job's `args` must meet. By default any object does.
             * @default null
             */
            schema?: {
                [key: string]: unknown;
            } | null;
        };
        /**
         * UploadLinkRequest
         * @description Asks for a signed link that takes one file.
         */
        UploadLinkRequest: {
            /**
             * Max Bytes
             * @description The largest upload that the link takes. JOBMESH_MAX_FILE_BYTES applies as well.
             * @default 104857600
             */
            max_bytes?: number;
            /**
             * Ttl Seconds
             * @default 900
             */
            ttl_seconds?: number;
        };
        /**
         * VideoResult
         * @description The video and the poster that `video.transcode` made.
         */
        VideoResult: {
            /** Duration Seconds */
            duration_seconds: number;
            /**
             * Files
             * @description The MP4, then its poster, a JPEG.
             */
            files: components["schemas"]["ImageFile"][];
            /** Has Audio */
            has_audio: boolean;
            /** Height */
            height: number;
            /**
             * Warnings
             * @description What of the source could not be carried over.
             */
            warnings: string[];
            /** Width */
            width: number;
        };
        /**
         * VideoTranscodeRequest
         * @description A job of the type `video.transcode`.
         */
        VideoTranscodeRequest: {
            args: components["schemas"]["TranscodeVideo"];
            /**
             * Concurrency Key
             * @description At most `concurrency_limit` jobs with this key run at once.
             * @default null
             */
            concurrency_key?: string | null;
            /**
             * Concurrency Limit
             * @description By default 1.
             * @default null
             */
            concurrency_limit?: number | null;
            /**
             * Debounce Max Seconds
             * @description Calls put a debounced job off no further than this long after the first.
             * @default null
             */
            debounce_max_seconds?: number | null;
            /**
             * Debounce Seconds
             * @description With `unique_key`: start this long after the last call, and with that call's arguments.
             * @default null
             */
            debounce_seconds?: number | null;
            /**
             * Delay Seconds
             * @description Start no sooner than this long from now.
             * @default null
             */
            delay_seconds?: number | null;
            /**
             * Expires At
             * @description Cancel the job rather than start it after this, by a retry too. Nor can it be replayed then.
             * @default null
             */
            expires_at?: string | null;
            /**
             * Expires In Seconds
             * @description In place of `expires_at`: that time, counted from the submission. A repeat keeps the first one's.
             * @default null
             */
            expires_in_seconds?: number | null;
            /**
             * Id
             * @description An id of the submitter's own, as Celery's `task_id`. Repeating the request gives the same job.
             * @default null
             */
            id?: string | null;
            /**
             * Max Attempts
             * @description Caps the attempts, the first included. By default the type's own.
             * @default null
             */
            max_attempts?: number | null;
            /**
             * Priority
             * @description Higher goes first.
             * @default 5
             */
            priority?: number;
            /**
             * Run At
             * @description Start no sooner than this. Not together with `delay_seconds`.
             * @default null
             */
            run_at?: string | null;
            /**
             * Sensitive
             * @description Never show the arguments, and erase them when the job succeeds or expires.
             * @default null
             */
            sensitive?: boolean | null;
            /**
             * Tags
             * @description Labels to find the job by.
             */
            tags?: string[];
            /**
             * Tenant
             * @description At equal priority, tenants take turns. By default the client's name.
             * @default null
             */
            tenant?: string | null;
            /**
             * Timeout Seconds
             * @description How long one attempt may run. By default the type's own.
             * @default null
             */
            timeout_seconds?: number | null;
            /** @constant */
            type: "video.transcode";
            /**
             * Unique Key
             * @description While the client has an unended job of this type and key, the answer is that job.
             * @default null
             */
            unique_key?: string | null;
        };
        /**
         * WaitingFor
         * @description What a suspended job waits for.
         */
        WaitingFor: {
            /**
             * Events
             * @description The names of all the events that would wake it.
             */
            events: string[];
            /**
             * Kind
             * @description `event`, `sleep`, `children`, or `retry` for a step's backoff.
             */
            kind: string;
            /**
             * Name
             * @description The name of the step, which for an event is the event's.
             */
            name: string | null;
            /**
             * Until
             * @description When the sleep, the timeout or the backoff ends.
             */
            until: string | null;
        };
        /**
         * WebhookDeliver
         * @description POST a signed JSON payload, and keep trying for about three days.
         */
        WebhookDeliver: {
            /**
             * Endpoint
             * @description A registered endpoint's id.
             * @default null
             */
            endpoint?: string | null;
            /**
             * Headers
             * @description Further request headers.
             */
            headers?: {
                [key: string]: string;
            };
            /**
             * Payload
             * @description The JSON body.
             */
            payload: unknown;
            /**
             * Url
             * @description Signed with the client's own secret. Give this or `endpoint`.
             * @default null
             */
            url?: string | null;
        };
        /**
         * WebhookDeliverRequest
         * @description A job of the type `webhook.deliver`.
         */
        WebhookDeliverRequest: {
            args: components["schemas"]["WebhookDeliver"];
            /**
             * Concurrency Key
             * @description At most `concurrency_limit` jobs with this key run at once.
             * @default null
             */
            concurrency_key?: string | null;
            /**
             * Concurrency Limit
             * @description By default 1.
             * @default null
             */
            concurrency_limit?: number | null;
            /**
             * Debounce Max Seconds
             * @description Calls put a debounced job off no further than this long after the first.
             * @default null
             */
            debounce_max_seconds?: number | null;
            /**
             * Debounce Seconds
             * @description With `unique_key`: start this long after the last call, and with that call's arguments.
             * @default null
             */
            debounce_seconds?: number | null;
            /**
             * Delay Seconds
             * @description Start no sooner than this long from now.
             * @default null
             */
            delay_seconds?: number | null;
            /**
             * Expires At
             * @description Cancel the job rather than start it after this, by a retry too. Nor can it be replayed then.
             * @default null
             */
            expires_at?: string | null;
            /**
             * Expires In Seconds
             * @description In place of `expires_at`: that time, counted from the submission. A repeat keeps the first one's.
             * @default null
             */
            expires_in_seconds?: number | null;
            /**
             * Id
             * @description An id of the submitter's own, as Celery's `task_id`. Repeating the request gives the same job.
             * @default null
             */
            id?: string | null;
            /**
             * Max Attempts
             * @description Caps the attempts, the first included. By default the type's own.
             * @default null
             */
            max_attempts?: number | null;
            /**
             * Priority
             * @description Higher goes first.
             * @default 5
             */
            priority?: number;
            /**
             * Run At
             * @description Start no sooner than this. Not together with `delay_seconds`.
             * @default null
             */
            run_at?: string | null;
            /**
             * Sensitive
             * @description Never show the arguments, and erase them when the job succeeds or expires.
             * @default null
             */
            sensitive?: boolean | null;
            /**
             * Tags
             * @description Labels to find the job by.
             */
            tags?: string[];
            /**
             * Tenant
             * @description At equal priority, tenants take turns. By default the client's name.
             * @default null
             */
            tenant?: string | null;
            /**
             * Timeout Seconds
             * @description How long one attempt may run. By default the type's own.
             * @default null
             */
            timeout_seconds?: number | null;
            /** @constant */
            type: "webhook.deliver";
            /**
             * Unique Key
             * @description While the client has an unended job of this type and key, the answer is that job.
             * @default null
             */
            unique_key?: string | null;
        };
        /**
         * WebhookResult
         * @description The receiver's reply to a successful delivery.
         */
        WebhookResult: {
            /** Duration Ms */
            duration_ms: number;
            /**
             * Reply
             * @description The start of the reply's body. Null if the job is sensitive.
             */
            reply: string | null;
            /** Status */
            status: number;
            /** Webhook Id */
            webhook_id: string;
        };
        /**
         * WorkerName
         * @description One worker of a queue.
         */
        WorkerName: {
            /** Queue */
            queue: string;
            /**
             * Worker
             * @description A name that no other live worker of the queue has.
             */
            worker: string;
        };
        /**
         * WorkError
         * @description Why an attempt failed.
         */
        WorkError: {
            /**
             * Message
             * @default
             */
            message?: string;
            /**
             * Traceback
             * @default null
             */
            traceback?: string | null;
            /** Type */
            type: string;
        };
        /**
         * Workflow
         * @description A workflow with each step's job, and the edges between them.
         */
        Workflow: {
            /**
             * Abridged
             * @description The arguments and results came to over 32 MiB, so some steps are only outlines.
             */
            abridged: boolean;
            /** Client */
            client: string;
            /**
             * Counts
             * @description How many steps are in each state.
             */
            counts: {
                [key: string]: number;
            };
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** Edges */
            edges: components["schemas"]["StepEdge"][];
            /** Finished At */
            finished_at: string | null;
            /** Id */
            id: string;
            /** Schedule */
            schedule: string | null;
            /**
             * State
             * @description `running` until every step has ended. Then `dead` if one is, else `cancelled` if one was.
             * @enum {string}
             */
            state: "running" | "succeeded" | "dead" | "cancelled";
            /** Step Count */
            step_count: number;
            /** Steps */
            steps: {
                [key: string]: components["schemas"]["Job"] | components["schemas"]["StepOutline"];
            };
        };
        /**
         * WorkflowPage
         * @description Workflows, newest first.
         */
        WorkflowPage: {
            /** Next Cursor */
            next_cursor: string | null;
            /** Workflows */
            workflows: components["schemas"]["WorkflowSummary"][];
        };
        /**
         * WorkflowRequest
         * @description Steps that are accepted all together, and run as their dependencies allow.
         */
        WorkflowRequest: {
            /**
             * Id
             * @description An id of the submitter's own. Repeating the request gives the same workflow.
             * @default null
             */
            id?: string | null;
            /** Steps */
            steps: {
                [key: string]: components["schemas"]["StepRequest"];
            };
            /**
             * Tags
             * @description Added to each step's own.
             */
            tags?: string[];
            /**
             * Tenant
             * @description For each step that names none.
             * @default null
             */
            tenant?: string | null;
        };
        /**
         * WorkflowSummary
         * @description A workflow without its steps.
         */
        WorkflowSummary: {
            /** Client */
            client: string;
            /**
             * Created At
             * Format: date-time
             */
            created_at: string;
            /** Finished At */
            finished_at: string | null;
            /** Id */
            id: string;
            /** Schedule */
            schedule: string | null;
            /**
             * State
             * @description `running` until every step has ended. Then `dead` if one is, else `cancelled` if one was.
             * @enum {string}
             */
            state: "running" | "succeeded" | "dead" | "cancelled";
            /** Step Count */
            step_count: number;
        };
        /**
         * WorkLogLine
         * @description One line of an attempt's log.
         */
        WorkLogLine: {
            /**
             * Level
             * @default info
             * @enum {string}
             */
            level?: "debug" | "info" | "warning" | "error";
            /** Message */
            message: string;
            /**
             * Time
             * @description By default now.
             * @default null
             */
            time?: string | null;
        };
        /**
         * WorkOutcome
         * @description How an attempt ended. Without `error` or `retry_in_seconds`, it succeeded.
         */
        WorkOutcome: {
            /** @default null */
            error?: components["schemas"]["WorkError"] | null;
            /**
             * Log
             * @description The attempt's latest lines, which replace those sent before.
             * @default null
             */
            log?: components["schemas"]["WorkLogLine"][] | null;
            /**
             * Progress
             * @description In percent.
             * @default null
             */
            progress?: number | null;
            /**
             * Result
             * @default null
             */
            result?: unknown;
            /**
             * Retry In Seconds
             * @description Run the job again after this long. That counts as a retry only together with `error`.
             * @default null
             */
            retry_in_seconds?: number | null;
            /** Token */
            token: string;
        };
        /**
         * WorkOutput
         * @description The next pieces of an attempt's output.
         */
        WorkOutput: {
            /**
             * Offset
             * @description How many pieces the attempt had emitted before these.
             */
            offset: number;
            /** Pieces */
            pieces: unknown[];
            /** Token */
            token: string;
        };
        /**
         * WorkReport
         * @description An attempt, with what it has to report.
         */
        WorkReport: {
            /**
             * Log
             * @description The attempt's latest lines, which replace those sent before.
             * @default null
             */
            log?: components["schemas"]["WorkLogLine"][] | null;
            /**
             * Progress
             * @description In percent.
             * @default null
             */
            progress?: number | null;
            /** Token */
            token: string;
        };
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type $defs = Record<string, never>;
export type operations = Record<string, never>;
