import subprocess
import sys

import pytest

from harness import clean_environment, eventually
from harness.receiver import http_receiver
from jobmesh_email.content import TemplateError, Templates
from jobmesh_email.plaintext import read_html

REQUIRED = {"welcome": "name", "password-reset": "reset_url", "report-ready": "title"}


@pytest.fixture
def render(tmp_path):
    def render(source, **variables):
        (tmp_path / "own.html").write_text(source)
        return Templates(tmp_path).render("own", variables)

    return render


@pytest.mark.parametrize(("name", "variable"), REQUIRED.items())
def test_a_shipped_template_needs_one_variable_and_names_it(name, variable):
    content = Templates().render(name, {variable: "VALUE"})
    assert content.subject
    assert "VALUE" in content.text
    assert "VALUE" in content.html
    assert '<h1 style="' in content.html
    with pytest.raises(TemplateError, match=rf"{name}.html line \d+: .*'{variable}'"):
        Templates().render(name, {})


@pytest.mark.parametrize("link", [None, ""])
def test_a_password_reset_is_never_sent_without_its_link(link):
    with pytest.raises(TemplateError, match="'reset_url' is empty"):
        Templates().render("password-reset", {"reset_url": link})


def test_markup_in_a_variable_stays_text():
    name = '<script>alert(1)</script> & {{ 7 * 7 }} "Co"'
    content = Templates().render("welcome", {"name": name, "action_url": 'https://x.example/?a=1&b=" id="x'})
    assert "<script>" not in content.html
    assert "&lt;script&gt;alert(1)&lt;/script&gt; &amp; {{ 7 * 7 }}" in content.html
    assert 'id="x"' not in content.html
    assert content.subject == f"Welcome, {name}"
    assert name in content.text
    assert "https://x.example/?a=1&b=" in content.text


def test_a_line_break_in_a_variable_does_not_reach_the_subject():
    content = Templates().render("welcome", {"name": "Ann\r\nBcc: x@example.com"})
    assert content.subject == "Welcome, Ann Bcc: x@example.com"


def test_an_operators_template_uses_the_layout_and_the_common_variables(tmp_path):
    source = '{% extends "_layout.html" %}{% block subject %}Größe {{ n }}{% endblock %}'
    (tmp_path / "order.html").write_text(source, encoding="utf-8-sig")
    (tmp_path / "order.txt").write_text("{{ product }} <{{ n }}>")
    content = Templates(tmp_path, {"product": "A&B", "n": 0}).render("order", {"n": 7})
    assert (content.subject, content.text) == ("Größe 7", "A&B <7>")
    assert "A&amp;B" in content.html
    assert "@media" in content.html


def test_a_key_wins_over_the_method_of_the_same_name(render):
    source = "{% for item in order.items %}{{ item.values }} {{ item.keys() | list | length }}{% endfor %}"
    assert render(source, order={"items": [{"values": "Tea"}]}).text == "Tea 1\n"


def test_a_line_that_ends_with_a_tag_keeps_its_line_break(render, tmp_path):
    source = "Hello{% if name %} {{ name }}{% endif %}\nThank you\n"
    assert render(source, name="Ann").text == "Hello Ann Thank you\n"
    (tmp_path / "own.txt").write_text(source)
    assert render(source, name="Ann").text == "Hello Ann\nThank you\n"


def test_an_operators_layout_replaces_the_shipped_one(tmp_path):
    (tmp_path / "_layout.html").write_text("<p>Our own</p>{% block content %}{% endblock %}")
    assert Templates(tmp_path).render("welcome", {"name": "Ann"}).text.startswith("Our own\n\nWelcome, Ann")


def test_edits_take_effect_without_a_restart(tmp_path):
    templates = Templates(tmp_path)
    assert templates.render("welcome", {"name": "Ann"}).subject == "Welcome, Ann"
    (tmp_path / "welcome.html").write_text("<title>Hello</title>")
    eventually(lambda: templates.render("welcome", {"name": "Ann"}).subject == "Hello")


def test_a_template_in_another_encoding_is_named(tmp_path):
    (tmp_path / "old.html").write_text("Grüße", encoding="cp1252")
    with pytest.raises(TemplateError, match=r"old\.html.*not saved as UTF-8"):
        Templates(tmp_path).render("old", {})


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("\n{{ user.city }}", "own.html line 2: a variable is missing: .*'city'"),
        ("{{ user.items }}", "own.html line 1: a variable is missing: 'items'"),
        ("{{ user.__class__ }}", "unsafe"),
        ("{{ user.clear() }}", "unsafe"),
        ("{% if %}", "own.html line 1"),
        ('{% include "../outside.html" %}', "which does not exist"),
        ("{{ '{:d}'.format(user.token) }}{{ user.token + 1 }}", "can't use"),
    ],
)
def test_a_fault_names_its_place_and_no_value(render, source, fault):
    with pytest.raises(TemplateError, match=fault) as raised:
        render(source, user={"token": "s3cret"})
    assert "s3cret" not in str(raised.value)


def test_an_unknown_template_is_told_the_known_ones():
    with pytest.raises(TemplateError, match=r"'welcom'; there are: password-reset, report-ready, welcome$"):
        Templates().render("welcom", {})


def test_inlining_loads_no_stylesheet(render, tmp_path):
    (tmp_path / "local.css").write_text("p { color: red }")
    with http_receiver() as server:
        links = (f'<link rel="stylesheet" href="{to}">' for to in (server.url, tmp_path / "local.css"))
        assert "color" not in render(f"{''.join(links)}<p>{{{{ empty }}}}x</p>", empty=None).html
        assert not server.connections


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<style>p{}</style><h1>A &amp;\n B</h1><p>c<br>d <b>e</b>f</p>", "A & B\n\nc\nd ef"),
        ('<a href="https://a.example/?x&amp;y">Go</a>.', "Go <https://a.example/?x&y>."),
        ('<a href="/?a=1&region=eu&timestamp=2">&copy; Go</a>', "© Go </?a=1&region=eu&timestamp=2>"),
        ('<a href="https://a.example">https://a.example</a>', "https://a.example"),
        ("<ol><li>a<li>b</ol><ul><li>c</li></ul>", "1. a\n2. b\n\n- c"),
        ("<table><tr><td>a</td><td>1</td></tr><tr><td>b</td><td>2</td></tr></table>", "a 1\nb 2"),
        ('<div style="display:none"><div>x</div>y</div><img hidden><img alt="Logo">', "Logo"),
        ("<p hidden>x <b>y</b><p>a<p hidden>z<div>b</div>", "a\nb"),
        ("<![if !mso]>a<![endif]><![other]> <![ ]>R&D", "a R&D"),
        ("1 < 2 <b", "1 < 2"),
        ("<pre>a\n  b</pre><!-- c -->", "a\n  b"),
    ],
)
def test_text_is_made_from_html(html, text):
    assert read_html(html)[1] == f"{text}\n"


def preview(folder, *arguments):
    command = [sys.executable, "-m", "jobmesh_cli", "email", "preview", *arguments]
    return subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True, text=True)


def test_preview_writes_every_template_with_its_sample(tmp_path):
    assert "Subject: Welcome to Acme, Ada" in preview(tmp_path).stdout
    written = {path.name for path in (tmp_path / "email-preview").iterdir()}
    assert written == {f"{name}.{kind}" for name in REQUIRED for kind in ("html", "txt")}


def test_preview_names_a_missing_variable(tmp_path):
    done = preview(tmp_path, "welcome", "--variables", "{}")
    assert done.returncode == 1
    assert "'name' is undefined" in done.stderr
