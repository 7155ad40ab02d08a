"""The guide is run as it is printed, and the manual's links lead somewhere."""

import json
import re
import shlex

import pytest
from harness import ROOT, line_of
from installs import as_ordinary_user, from_git, wheel_by_pip, with_wheel

GUIDE = ROOT / "docs/guide"


def apply(diff, text):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    assert text.count(old) == 1
    return text.replace(old, new)


def follow_tutorial(session, env, user=()):
    script, outputs = session.folder / "train.py", []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (GUIDE / "tutorial.md").read_text(), re.DOTALL):
        if language == "python":
            script.write_text(block)
            slow_line = line_of(script, "self.images.std()")
        elif language == "diff":
            script.write_text(apply(block, script.read_text()))
        else:
            done = session.run(*user, "sh", "-ec", block, preload=False, env=env)
            outputs.append(done.stdout + done.stderr)

    report, lists, diff, _ = outputs
    assert "SLOW INPUT" in report and f"Images.__getitem__ (train.py:{slow_line})" in report
    assert f"Line {slow_line} works out" in (GUIDE / "tutorial.md").read_text()
    assert all(f"\n{heading}" in lists for heading in ("Functions", "Layers", "Operators"))
    assert "FASTER by" in diff and "Images.__getitem__" in diff


@pytest.mark.long
@pytest.mark.alone
@pytest.mark.parametrize("install", [wheel_by_pip, from_git])
def test_the_tutorial_as_an_ordinary_user_with_no_checkout(session, install):
    follow_tutorial(session, {"PATH": f"{install(session)}/bin:/usr/bin:/bin"}, as_ordinary_user(session))


@pytest.mark.alone
def test_the_tutorial_and_every_other_command_of_the_guide(session):
    env = {"PATH": f"{with_wheel(session)}/bin:/usr/bin:/bin"}
    follow_tutorial(session, env)
    mentioned = {each for page in GUIDE.glob("*.md") for each in re.findall(r"`(prof [^`]+)`", page.read_text())}
    assert len(mentioned) > 10
    for command in sorted(mentioned):
        is_only_named = command in ("prof run", "prof import", "prof export")
        session.run(*shlex.split(command), *["--help"] * is_only_named, preload=False, env=env)


def test_each_kind_of_finding_has_an_example():
    schema = json.loads((ROOT / "tools/scripting/prof.schema.json").read_text())
    shown = re.findall(r"### .*: `(\w+)`\n\n    [A-Z]{3}", (GUIDE / "symptoms.md").read_text())
    assert sorted(shown) == sorted(schema["$defs"]["kind"]["enum"])


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md"), *(ROOT / "tests").glob("*/README.md")]
    broken = []
    for page in pages:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            path = page.parent / target if target else page
            if not path.exists() or (anchor and anchor not in anchors_of(path)):
                broken.append(f"{page.relative_to(ROOT)}: {target}#{anchor}")
    assert len(pages) > 30 and broken == []
