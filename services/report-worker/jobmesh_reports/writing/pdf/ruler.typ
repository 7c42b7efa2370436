// The width of each character in ems, in whichever font supplies it. Alone, a space would measure nothing.
#let job = json(bytes(sys.inputs.job))
#set text(
  font: job.fonts, size: 1pt, weight: if job.bold { "bold" } else { "regular" },
  kerning: false, ligatures: false, cjk-latin-spacing: none,
)
#context [#metadata(job.characters.map(c => (measure("|" + c + "|").width - measure("||").width).pt())) <widths>]
