"""Sentry's JavaScript SDK 10 with an added OTLP span processor. The agents are in scenario.cjs.

Set NODE_PATH to the packages that truth.json names. The other SDKs keep their AI spans out of OTLP:
version 11 takes no span processor, and Python's OTLPIntegration exports only OpenTelemetry's own spans.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)
import kit

RESULTS = {"get_weather": kit.canary("WEATHER"), "get_balance": kit.canary("BALANCE"), "charge_card": kit.canary("ERR")}


def run(task, *turns):
    with kit.run(task, *turns):
        settings = {"task": task, "url": kit.URL, "prompt": kit.PROMPT, "user": kit.USER, "conversation": kit.CONVERSATION}
        subprocess.run(["node", kit.FOLDER / "scenario.cjs", json.dumps({**settings, "results": RESULTS})], check=True)


kit.start()
run("vercel", [kit.WEATHER, kit.BALANCE], [kit.CHARGE], [kit.INVALID, kit.MISSING])
run("vercel-content-off", [kit.WEATHER, kit.CHARGE])
run("openai", [kit.WEATHER, kit.BALANCE], [kit.CHARGE], [kit.MISSING])
run("openai-content-off", [kit.WEATHER])
run("openai-hosted", [kit.SEARCH, kit.HOSTED])
modules = Path(os.environ["NODE_PATH"])
kit.finish(
    [],
    lambda name, attributes: attributes.get("gen_ai.tool.name"),
    {name: json.loads((modules / name / "package.json").read_text())["version"] for name in ["@sentry/node", "ai", "@ai-sdk/openai", "openai"]},
    note="In the `openai` runs the application writes the agent and tool spans with Sentry.startSpan.",
)
