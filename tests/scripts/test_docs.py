"""The manual's links lead somewhere, and its generated page is current."""

import re
import subprocess
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def without_code(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", without_code(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


class Docs(unittest.TestCase):
    def test_every_link_has_its_file_and_its_heading(self):
        for page in PAGES:
            for link in re.findall(r"\]\(([^):]+)\)", without_code(page)):
                path, _, anchor = link.partition("#")
                target = page.parent / path if path else page
                with self.subTest(page=page.name, link=link):
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors(target))

    def test_the_readme_lists_every_page(self):
        readme = (ROOT / "README.md").read_text()
        self.assertEqual([p.name for p in PAGES[1:] if f"{p.name})" not in readme], [])

    def test_the_api_reference_is_current_and_has_every_symbol(self):
        script = [sys.executable, "-B", ROOT / "scripts/api_reference.py"]
        page = subprocess.run(script, capture_output=True, text=True, check=True).stdout
        self.assertEqual((ROOT / "docs/api.md").read_text(), page, "run ./run docs")
        for name in (ROOT / "tests/api/symbols.txt").read_text().split():
            self.assertRegex(page, rf"(?m)^\w.*\b{name}\(")
