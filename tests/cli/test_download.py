"""What the command shows while it waits for a server."""

import http.server
import os
import subprocess
import threading

from harness import DEADLINE, CommandTest, command


class Download(CommandTest):
    def test_the_library_s_news_is_seen_while_the_server_still_owes_an_answer(self):
        seen = threading.Event()
        waited = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                waited.append(seen.wait(DEADLINE) if waited else True)
                self.send_error(404 if len(waited) > 1 else 503)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: text for name, text in os.environ.items() if "HF_" not in name}
        address = f"http://127.0.0.1:{server.server_port}"
        environment |= {"HF_HOME": "cache", "HF_ENDPOINT": address, "no_proxy": "127.0.0.1"}
        line = command("train --model hf:owner/name --data data")
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, env=environment) as process:
            first = process.stderr.readline()
            seen.set()
            self.assertIn("owner/name", process.stderr.read())
        self.assertIn("trying again", first)
        self.assertEqual((process.returncode, set(waited)), (2, {True}))
