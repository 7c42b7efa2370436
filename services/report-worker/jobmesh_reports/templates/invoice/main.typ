// An invoice. schema.json describes its data.
#let data = json(bytes(sys.inputs.data))
#let given(key, default) = data.at(key, default: default)
#let (accent, muted, rule) = (rgb("#1f3a5f"), rgb("#5d6875"), rgb("#d5dae1"))

// Through text, so that 0.1 is a tenth and not the float nearest to it.
#let exact(number) = decimal(str(number).replace("−", "-"))
#let minor-digits = (JPY: 0, KRW: 0, CLP: 0, ISK: 0, VND: 0, XAF: 0, XOF: 0, BHD: 3, JOD: 3, KWD: 3, OMR: 3, TND: 3)
#let decimals = given("decimals", minor-digits.at(given("currency", ""), default: 2))
#let rounded(amount) = calc.round(amount, digits: decimals)

#let figure-of(number, decimals) = {
  let (whole, ..rest) = str(calc.abs(number)).split(".")
  let fraction = rest.at(0, default: "").trim("0", at: end)
  fraction += "0" * calc.max(0, decimals - fraction.len())
  let thousands = whole.rev().clusters().chunks(3).map(array.join).join(",").rev()
  (if number < 0 { "-" }) + thousands + (if fraction != "" { "." + fraction })
}
#let money(amount) = figure-of(amount, decimals)

#let items = data.items.map(item => {
  let (quantity, price) = (exact(item.at("quantity", default: 1)), exact(item.unit_price))
  let percent = exact(item.at("tax_percent", default: given("tax_percent", 0)))
  (text: item.description, quantity: quantity, price: price, percent: percent, amount: rounded(quantity * price))
})
#let subtotal = items.map(item => item.amount).sum()
#let rates = items.map(item => item.percent).dedup().sorted()
// Tax is rounded once for each rate, not for each line.
#let taxes = rates.filter(percent => percent != 0).map(percent => (
  percent: percent,
  amount: rounded(items.filter(item => item.percent == percent).map(item => item.amount).sum() * percent / 100),
))
#let total = subtotal + taxes.map(tax => tax.amount).sum(default: 0)

#let title = "Invoice " + str(data.number)
#set document(title: title)
#set text(
  font: ("Noto Sans", "Noto Sans Arabic", "Noto Sans Hebrew", "Noto Sans CJK SC", "DejaVu Sans"),
  size: 9.5pt, fill: rgb("#1b2430"), ligatures: false,
)
#set page(
  paper: if given("paper", "a4") == "letter" { "us-letter" } else { "a4" },
  margin: (x: 52pt, top: 56pt, bottom: 64pt),
  footer: context text(7.5pt, muted)[#title #h(1fr) Page #counter(page).display("1 of 1", both: true)],
)
// A long reference or address may break anywhere, so that it stays in its column.
#show regex("[!-~]{32,}"): word => word.text.clusters().map(box).join()

#let caption(body) = text(7.5pt, muted, weight: "bold", tracking: 0.4pt, upper(body))
#let party(heading, who) = {
  let who = if type(who) == str { (name: who) } else { who }
  let tax-id = if "tax_id" in who { "Tax ID " + who.tax_id }
  let lines = (strong(who.name), who.at("address", default: ()), who.at("email", default: none), tax-id)
  (caption(heading), ..lines.flatten().filter(line => line != none)).join(linebreak())
}
#let facts = (
  ("Number", str(data.number)),
  ("Date", given("date", datetime.today().display())),
  ("Due", given("due_date", none)),
  ("Reference", given("reference", none)),
).filter(fact => fact.last() != none)

#grid(
  columns: (1fr, auto),
  text(26pt, accent, weight: "bold")[Invoice],
  grid(
    columns: 2, column-gutter: 14pt, row-gutter: 7pt, align: (left, right),
    ..facts.map(((name, value)) => (text(muted, name), value)).flatten(),
  ),
)
#v(22pt)
#grid(columns: (1fr, 1fr), gutter: 24pt, party("From", data.seller), party("Bill to", data.customer))
#v(22pt)

#let tax-name = given("tax_name", "Tax")
#let if-rates-differ(cell) = if rates.len() > 1 { (cell,) } else { () }
#let headings = ("Description", "Quantity", "Unit price", ..if-rates-differ(tax-name), "Amount")
#table(
  columns: (1fr,) + (auto,) * (headings.len() - 1),
  align: (x, _) => if x == 0 { left } else { right },
  inset: (x: 9pt, y: 8pt),
  stroke: (_, y) => if y > 0 { (bottom: 0.5pt + rule) },
  fill: (_, y) => if y == 0 { accent },
  table.header(..headings.map(name => text(white, weight: "bold", name))),
  ..items.map(item => (
    item.text, figure-of(item.quantity, 0), money(item.price),
    ..if-rates-differ(figure-of(item.percent, 0) + "%"), money(item.amount),
  )).flatten(),
)

#align(right, block(breakable: false, table(
  columns: 2, align: (left, right), inset: (x: 9pt, y: 6pt), stroke: none,
  box(width: 120pt)[Subtotal], money(subtotal),
  ..taxes.map(tax => (tax-name + " " + figure-of(tax.percent, 0) + "%", money(tax.amount))).flatten(),
  ..("Total due", (given("currency", "") + " " + money(total)).trim()).map(
    cell => table.cell(fill: rgb("#e7ecf3"), inset: 9pt, text(11pt, accent, weight: "bold", cell)),
  ),
)))

#if "notes" in data [
  #v(18pt)
  #caption[Notes] \
  #data.notes
]
