// Draws pages that are already laid out. The job's text arrives as JSON strings, which Typst never parses.
#let job = json(bytes(sys.inputs.job))

#set document(title: job.title)
#set page(width: job.width * 1pt, height: job.height * 1pt, margin: 0pt)
#set text(
  font: job.fonts, size: job.body.size * 1pt, fill: rgb(job.body.colour), top-edge: 0.8em, bottom-edge: -0.2em,
  ligatures: false, overhang: false, cjk-latin-spacing: none,
)

#let styled(body, size: 1, colour: "#000", bold: false, rtl: false) = text(
  size: size * 1pt, fill: rgb(colour), weight: if bold { "bold" } else { "regular" },
  dir: if rtl { std.rtl } else { ltr }, body,
)

#let write(anchor, x, y, body, style) = place(
  top + anchor, dx: x * 1pt, dy: y * 1pt, if style == none { body } else { styled(body, ..style) },
)

#let stroke-through(points, colour, thickness) = place(top + left, curve(
  stroke: (paint: rgb(colour), thickness: thickness * 1pt, join: "round", cap: "round"),
  curve.move(points.first().map(n => n * 1pt)),
  ..points.slice(1).map(point => curve.line(point.map(n => n * 1pt))),
))

#let anchors = (left: left, right: right, center: center)

#for (index, sheet) in json(bytes(sys.inputs.pages)).enumerate() {
  if index > 0 { pagebreak() }
  for (x, y, width, height, colour) in sheet.boxes {
    place(top + left, dx: x * 1pt, dy: y * 1pt, rect(width: width * 1pt, height: height * 1pt, fill: rgb(colour)))
  }
  for line in sheet.lines { stroke-through(..line) }
  for (anchor, x, y, body, style) in sheet.texts { write(anchors.at(anchor), x, y, body, style) }
  let number = "Page " + str(job.first + index) + " of " + str(job.count)
  write(right, -job.margin, job.footer_y, number, job.footer)
}
