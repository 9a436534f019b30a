"""The `openai-agents-features` scenario, with content capture off."""

import os
from pathlib import Path

os.environ["SCENARIO_CONTENT_OFF"] = "1"
exec((Path(__file__).resolve().parent.parent / "openai-agents-features/scenario.py").read_text())
