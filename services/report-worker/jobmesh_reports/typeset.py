"""`typeset.py TEMPLATE OUTPUT`: compiles a template with the JSON on standard input, or prints why not."""

import re
import sys
from pathlib import Path

import typst


def main(template: Path, output: Path) -> int:
    packages = template / "packages"
    try:
        typst.compile(
            template / "main.typ",
            output=output,
            root=template,
            font_paths=[template],
            sys_inputs={"data": sys.stdin.read()},
            package_path=packages,
            package_cache_path=packages,
        )
    except typst.TypstError as error:
        place = re.search(r"[^/\s]+\.typ:\d+", error.diagnostic)
        sys.stdout.buffer.write(f"{error.message} ({place[0] if place else 'main.typ'})".encode())
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
