"""What a real kube-apiserver makes of the manifests, under the restricted Pod Security level."""

import pytest
from cluster import IMAGE, ApiServer, Etcd, chart, helm, sidecar
from pods import pod_of
from processes import REPOSITORY, servers_in

EVERYTHING = {
    "image": IMAGE["image"] | {"tag": "2", "pullSecrets": [{"name": "registry"}]},
    "secrets": {"api": "api-tokens", "tls": "certificate"},
    "listen": "[::]",
    "maxUnavailable": "34%",
    "config": {"delivery": {"folder": "/evidence"}},
    "env": [{"name": "AWS_REGION", "value": "eu-west-1"}],
    "envFrom": [{"secretRef": {"name": "bucket"}}],
    "volumes": [{"name": "evidence", "persistentVolumeClaim": {"claimName": "evidence"}}],
    "volumeMounts": [{"name": "evidence", "mountPath": "/evidence"}],
    "serviceAccount": {"annotations": {"example.com/role": "writer"}},
    "podAnnotations": {"prometheus.io/scrape": "false"},
    "nodeSelector": {"kubernetes.io/os": "linux"},
    "tolerations": [{"key": "dedicated", "operator": "Exists"}],
}
MANIFESTS = {
    "sidecar": sidecar,
    "gateway": chart,
    "open gateway": lambda: chart(auth="none"),
    "gateway with every option": lambda: chart(**EVERYTHING),
}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with servers_in(tmp_path_factory.mktemp("cluster")) as make:
        yield make(ApiServer, "api").start(make(Etcd, "etcd").start())


@pytest.mark.parametrize("name", MANIFESTS)
def test_the_manifests_and_their_pods_are_admitted_without_a_warning(api, name):
    manifests = MANIFESTS[name]()
    manifests.append(pod_of(manifests))
    for manifest in manifests:
        reply = api.create(manifest)
        assert (reply.status, reply.headers["Warning"]) == (201, None), reply.text
    for manifest in manifests:
        api.delete(manifest)


def test_a_pod_that_is_not_restricted_is_refused(api):
    pod = pod_of(sidecar())
    del pod["spec"]["initContainers"][0]["securityContext"]["capabilities"]
    reply = api.create(pod)
    assert reply.status == 403
    assert "violates PodSecurity" in reply.text


@pytest.mark.parametrize("name", MANIFESTS)
def test_no_pod_keeps_data_of_its_own_or_runs_without_limits(name):
    pod = pod_of(MANIFESTS[name]())["spec"]
    assert [volume for volume in pod["volumes"] if "emptyDir" in volume] == []
    for container in pod.get("initContainers", []) + pod["containers"]:
        assert set(container["resources"]["limits"]) == {"cpu", "memory"}
        if container["name"] == "spanseal":
            assert container["securityContext"]["readOnlyRootFilesystem"]


def test_the_service_and_the_disruption_budget_select_the_pods():
    manifests = chart()
    specs = {manifest["kind"]: manifest.get("spec") for manifest in manifests}
    pod = pod_of(manifests)
    assert specs["Service"]["selector"] == pod["metadata"]["labels"]
    assert specs["PodDisruptionBudget"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    assert {port["targetPort"]: port["port"] for port in specs["Service"]["ports"]} == ports


def test_the_chart_lints_and_has_the_version_of_the_crate():
    linted = helm("lint", "--strict", values=IMAGE)
    assert linted.returncode == 0, linted.stdout
    version = pod_of(chart())["spec"]["containers"][0]["image"].split(":")[1]
    assert f'\nversion = "{version}"\n' in (REPOSITORY / "Cargo.toml").read_text()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "image.repository"),
        (IMAGE | {"auth": "tokens"}, "auth"),
        (IMAGE | {"secrets": {"senders": ""}}, "secrets.senders"),
        (IMAGE | {"replicaCount": 2}, "replicaCount"),
    ],
)
def test_wrong_values_are_refused_by_name(values, cause):
    rendered = helm("template", "spanseal", values=values)
    assert rendered.returncode != 0
    assert cause in rendered.stderr
