"""The throughput figures as a bar chart."""

TITLES = {
    "http": "Empty jobs, from single HTTP requests to finished",
    "accept": "Accepting alone",
    "io": "Jobs that wait 50 ms",
    "drain": "Draining a backlog of empty jobs",
}
WIDTH, LEFT, LONGEST_BAR, ROW = 800, 300, 420, 24


def draw(results):
    groups = {title: results[name] for name, title in TITLES.items() if name in results}
    top_rate = max(figures["jobs/s"] for group in groups.values() for figures in group.values())
    shapes, y = [], 4
    for title, group in groups.items():
        y += ROW + 6
        shapes.append(f'<text x="16" y="{y}" font-weight="600">{title}</text>')
        for name, figures in group.items():
            y += ROW
            length = round(LONGEST_BAR * figures["jobs/s"] / top_rate)
            colour = "#4f46e5" if name.startswith("Jobmesh") else "#a1a1aa"
            shapes += [
                f'<text x="{LEFT - 10}" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="{LEFT}" y="{y - 13}" width="{length}" height="17" rx="2" fill="{colour}"/>',
                f'<text x="{LEFT + length + 8}" y="{y}">{round(figures["jobs/s"], -1):,.0f}/s</text>',
            ]
    frame = f'width="{WIDTH}" height="{y + ROW}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="13">',
            f'<rect {frame} rx="6" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
