"""As much of the Dockerfile as can be checked without a container engine."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from cluster import chart, sidecar
from harness import LISTENING, Spanseal
from pods import pod_of
from processes import REPOSITORY
from senders import Run, send

DOCKERFILE = (REPOSITORY / "deploy/Dockerfile").read_text()


def instruction(name):
    return re.findall(rf"^{name} (.*)$", DOCKERFILE, re.MULTILINE)[-1]


def test_the_image_has_the_crates_compiler_and_the_manifests_user():
    version = re.search(r'rust-version = "(.*)"', (REPOSITORY / "Cargo.toml").read_text())[1]
    assert f"FROM rust:{version}-alpine " in DOCKERFILE
    for pod in (pod_of(chart())["spec"], pod_of(sidecar())["spec"]["initContainers"][0]):
        assert "{runAsUser}:{runAsGroup}".format(**pod["securityContext"]) == instruction("USER")


def test_the_command_serves_and_seals_in_an_empty_root(make):
    """Beside the binary, the root has only the shared libraries that a static one does not need."""
    spanseal = make(Spanseal, "root")
    root = spanseal.folder
    libraries = re.findall(r"/\S+", subprocess.getoutput(f"ldd '{spanseal.binary}'"))
    target = re.search(r"/release/spanseal (\S+)", DOCKERFILE)[1]
    for source, path in [(spanseal.binary, target), *zip(libraries, libraries, strict=True)]:
        inside = root / Path(path).relative_to("/")
        inside.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, inside)

    user = instruction("USER").split(":")[0]
    contained = [shutil.which("unshare"), f"--map-user={user}", f"--root={root}"]
    command = json.loads(instruction("ENTRYPOINT")) + json.loads(instruction("CMD"))
    addresses = ["--grpc", spanseal.grpc, "--http", spanseal.http, "--api", spanseal.api]
    variables = dict(pair.split("=") for pair in instruction("ENV").split())
    spanseal.launch([*contained, *command, *addresses, "--grace=200ms"], LISTENING, **variables)

    run = Run()
    assert send(spanseal, run) == 200
    assert spanseal.evidence(run.id).lines() == [("find_order", None, "ok", None)]
