"""An MCP server on stdio that lists the tools in its first argument without validation, and echoes call arguments."""

import json
import sys


def create_result(method, params):
    match method:
        case "initialize":
            information = {"name": "raw", "version": "1"}
            return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": information}
        case "tools/list":
            return {
                "tools": [{"name": name, "inputSchema": schema} for name, schema in json.loads(sys.argv[1]).items()]
            }
        case "tools/call":
            return {"content": [{"type": "text", "text": json.dumps(params["arguments"])}]}
    return None


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = create_result(request["method"], request.get("params"))
        body = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | body), flush=True)
