"""Each example of docs/python.md is a program, and its `# prints:` comments say what it prints."""

import re
import subprocess
import sys

import pytest
from support import PATIENCE, ROOT, Server

MANUAL = (ROOT / "docs/python.md").read_text("utf-8")
EXAMPLES = re.findall(r"^```python\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_the_example_prints_what_it_says(server: Server, number: int) -> None:
    program = EXAMPLES[number].replace("http://127.0.0.1:10105", server.url)
    assert server.url in program
    command = [sys.executable, "-X", "dev", "-c", program]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == re.findall(r"# prints: (.*)", program) != []
