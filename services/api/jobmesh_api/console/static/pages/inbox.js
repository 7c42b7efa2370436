// The mail that a local stack has caught.

import { api, path, request, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, counted } from "../lib/format.js";
import { live } from "../lib/live.js";
import { toItem } from "../lib/route.js";
import { action } from "../parts/dialogs.js";
import { save } from "../parts/files.js";
import { facts, heading, pager, table, tabs } from "../parts/layout.js";
import { empty } from "../parts/notices.js";
import { code, when } from "../parts/values.js";

const MAILS_A_PAGE = 50;
const NO_SUBJECT = "(no subject)";

export function inbox({ query, signal }) {
  const skip = Number(query.cursor) || 0;
  const rows = (mails) =>
    table(mails, (mail) => mail.id, [
      [
        "Subject",
        (mail) => h("a.row-link.clip", { href: toItem("inbox", mail.id) }, mail.subject || NO_SUBJECT),
        "grows",
      ],
      ["To", (mail) => h("span.clip.address", mail.to), "wide-only"],
      ["From", (mail) => h("span.clip.address.faint", mail.from), "wide-only"],
      ["Received", (mail) => when(mail.received_at), "right"],
    ]);
  const render = ({ mails, total }) => [
    heading({ title: "Inbox", text: `${counted(total, "mail")}, caught here and sent nowhere.` }),
    h(
      "div.card",
      mails.length
        ? rows(mails)
        : empty("mail", "No mail yet", "What ", h("code", "email.send"), " sends arrives here."),
      pager(skip + MAILS_A_PAGE < total && skip + MAILS_A_PAGE),
    ),
  ];
  return live({
    signal,
    load: () => api.get("console/api/inbox", { skip, limit: MAILS_A_PAGE }),
    render,
    steady: true,
  });
}

export function mail({ id, query, signal }) {
  const address = path`console/api/inbox/${id}`;
  function render({ subject, headers, text, html_ticket: ticket, attachments }) {
    const header = (wanted) => headers.find(([name]) => name.toLowerCase() === wanted.toLowerCase())?.[1];
    const plain = () => code(text ?? "");
    const views = {
      "": ticket ? () => htmlFrame(withQuery(`${address}/html`, ticket)) : plain,
      text: plain,
      headers: () => code(headers.map((pair) => pair.join(": ")).join("\n")),
    };
    return [
      heading({ title: subject || NO_SUBJECT, parent: ["inbox", "Inbox"] }),
      h(
        "div.card.envelope",
        facts([
          ...["From", "To", "Cc", "Date"].map((name) => [name, header(name)]),
          ["Delivered to", header("X-RcptTo")],
        ]),
        attachments.length > 0 &&
          h(
            "div.padded.actions",
            attachments.map((file, place) => attachment(`${address}/attachments/${place}`, file)),
          ),
      ),
      tabs(
        "view",
        ticket ? { "": "HTML", text: "Text", headers: "Headers" } : { "": "Text", headers: "Headers" },
      ),
      h("div.card.letter", (views[query.view] ?? views[""])()),
    ];
  }
  return live({ signal, load: () => api.get(address), render, seconds: Infinity });
}

const htmlFrame = (src) =>
  h("iframe", { sandbox: "allow-popups allow-popups-to-escape-sandbox", src, title: "The mail" });

const attachment = (address, { name, size }) =>
  action("download", `${name} (${bytes(size)})`, async () => {
    const href = URL.createObjectURL(await (await request("GET", address)).blob());
    save(href, name);
    URL.revokeObjectURL(href);
  });
