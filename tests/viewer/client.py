import http.client
import json
import time
from urllib.parse import urlsplit


class Client:
    """Asks what the page would ask."""

    def __init__(self, url):
        parts = urlsplit(url)
        self.url, self.port, self.token = url, parts.port, parts.query.removeprefix("token=")

    def request(self, path, method="GET", body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def api(self, path, *arguments, **headers):
        return self.request(f"/{self.token}/api/{path}", *arguments, **headers)

    def get(self, path):
        response = self.api(path)
        assert response.status == 200, response.body
        return json.loads(response.body)

    def decide(self, asked, action, **more):
        body = json.dumps({"action": action, "seal": asked["seal"], **more})
        return self.api(f"runs/{asked['run']}/calls/{asked['id']}/decision", "POST", body)

    def pending(self, run_id):
        return self.get(f"runs/{run_id}")["pending"]

    def at_rest(self, run_id):
        deadline = time.monotonic() + 30
        while self.get(f"runs/{run_id}")["outlook"]["is_resuming"]:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return self.get(f"runs/{run_id}")

    def steps(self, run_id):
        count = self.get(f"runs/{run_id}/steps/1")["count"]
        return [self.get(f"runs/{run_id}/steps/{n}") for n in range(1, count + 1)]
