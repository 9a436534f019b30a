"""The `mlflow` scenario, with MLflow's translation to the GenAI conventions."""

import os
from pathlib import Path

os.environ["MLFLOW_ENABLE_OTEL_GENAI_SEMCONV"] = "true"
exec((Path(__file__).resolve().parent.parent / "mlflow/scenario.py").read_text())
