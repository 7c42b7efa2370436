// The menu, and the page for each address.

import { audit } from "./audit.js";
import { dead } from "./dead.js";
import { inbox, mail } from "./inbox.js";
import { job } from "./job.js";
import { jobs } from "./jobs.js";
import { overview } from "./overview.js";
import { queues } from "./queues.js";
import { schedules } from "./schedules.js";
import { workflow, workflows } from "./workflows.js";

// `needs` only tidies the menu. The API decides what a key may see.
export const SECTIONS = [
  { name: "overview", title: "Overview", symbol: "pulse", letter: "o" },
  { name: "jobs", title: "Jobs", symbol: "list", letter: "j" },
  { name: "dead", title: "Dead jobs", symbol: "alert", letter: "d" },
  { name: "workflows", title: "Workflows", symbol: "graph", letter: "w" },
  { name: "schedules", title: "Schedules", symbol: "clock", letter: "s" },
  { name: "queues", title: "Queues", symbol: "sliders", letter: "q" },
  { name: "audit", title: "Audit trail", symbol: "shield", letter: "a", needs: "admin" },
  { name: "inbox", title: "Inbox", symbol: "mail", letter: "i", needs: "inbox" },
];

export const PAGES = new Map(
  Object.entries({
    overview,
    jobs,
    "jobs/:id": job,
    dead,
    workflows,
    "workflows/:id": workflow,
    schedules,
    queues,
    "queues/:id": overview,
    audit,
    inbox,
    "inbox/:id": mail,
  }),
);
