"""The `pydantic-ai-features` scenario, with content capture off."""

import os
from pathlib import Path

os.environ["SCENARIO_CONTENT_OFF"] = "1"
exec((Path(__file__).resolve().parent.parent / "pydantic-ai-features/scenario.py").read_text())
