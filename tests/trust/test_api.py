"""The API against the official MCP client and its own OpenAPI description."""

import asyncio
import json

import httpx2
import jsonschema
import openapi_spec_validator
import pytest
from harness import Spanseal
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from parties import ask, execute, sealed_bundle
from processes import REPOSITORY

SETTINGS = {"api": {"token": "notary-token"}}
TOKEN = {"Authorization": "Bearer notary-token"}


def with_client(notary, headers, mode, work):
    async def session():
        async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
            transport = streamable_http_client(f"http://{notary.api}/mcp", http_client=http)
            async with Client(transport, mode=mode) as client:
                return await work(client)

    return asyncio.run(session())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_mcp_client_records_and_verifies_on_a_second_instance(make, spanseal, mode):
    bundle = json.loads(sealed_bundle(spanseal.serve()).read_text())
    params = bundle["params"]
    notary = make(Spanseal, "notary", SETTINGS).serve()

    def call(name, headers=None, **arguments):
        return with_client(notary, headers, mode, lambda client: client.call_tool(name, arguments))

    tools = with_client(notary, None, mode, lambda client: client.list_tools()).tools
    assert [tool.name for tool in tools] == ["record_ai_run", "verify_ai_run", "ledger_verify"]
    assert all(tool.description and tool.input_schema["required"] for tool in tools)

    for headers in None, {"Authorization": "Bearer another"}:
        refused = call("record_ai_run", headers, params=params)
        assert refused.is_error
        assert "token" in refused.content[0].text
    envelope = call("record_ai_run", TOKEN, params=params).structured_content
    receipt = envelope["receipt"]["payload"]["id"]

    def valid(name, **arguments):
        return call(name, receipt_id=receipt, **arguments).structured_content["valid"]

    assert valid("verify_ai_run", params=params)
    assert not valid("verify_ai_run", params=params | {"call_count": 0})
    assert valid("ledger_verify")
    assert call("ledger_verify", receipt_id="rcpt_" + "0" * 32).is_error

    manifest, key, saved = (notary.folder / name for name in ("run.jsonl", "key.pem", "saved.json"))
    manifest.write_text(bundle["manifest"])
    key.write_text(notary.cli("key", "public"))
    saved.write_text(json.dumps(envelope))
    url = f"http://{notary.api}/api/trust/receipt/{receipt}"
    notary.cli("verify", manifest, "--receipt", url, "--key", key)
    done = execute("node", REPOSITORY / "verifier/verify.mjs", saved, "--key", key)
    assert done.returncode == 0, done.stdout


def test_every_route_answers_as_the_openapi_description_says(make):
    spanseal = make(Spanseal, "spanseal", SETTINGS).serve()
    bundle = json.loads(sealed_bundle(spanseal).read_text())
    receipt = bundle["receipt"]["payload"]["id"]
    spanseal.cli("key", "rotate")
    document = json.loads(ask(spanseal.api, "/api/openapi.json")[1])
    openapi_spec_validator.validate(document)
    bodies = {
        "record_ai_run": {"params": {"count": 1}},
        "verify_ai_run": {"receipt_id": receipt},
        "ledger_verify": {"receipt_id": receipt},
        "disclose": {"seq": 1, "fields": ["result"]},
    }

    def conforms(value, described):
        schema = described["content"]["application/json"]["schema"]
        jsonschema.validate(value, schema | {"components": document["components"]})

    assert len(document["paths"]) == 18
    for template, methods in document["paths"].items():
        (operation,) = methods.values()
        path = template.format(id=receipt, run=bundle["params"]["run_id"])
        path += "?from=1" if operation["operationId"] == "consistency" else ""
        body = bodies.get(operation["operationId"])
        if body:
            conforms(body, operation["requestBody"])

        status, text = ask(spanseal.api, path, body, TOKEN)
        assert status == 200, (path, text)
        if "application/json" in operation["responses"]["200"]["content"]:
            conforms(json.loads(text), operation["responses"]["200"])
        status, text = ask(spanseal.api, path, body)
        assert status == (401 if "security" in operation else 200), path
        if status == 401:
            conforms(json.loads(text), document["components"]["responses"]["Problem"])
