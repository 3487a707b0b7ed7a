"""A real Prometheus, with the scrape job and the alert rules that are shipped."""

import shutil

import yaml

from deploy_support import DEPLOY, SECRETS
from harness.ports import free_address
from harness.web import http_client, try_get


class Prometheus:
    """It has scraped every router once this returns."""

    def __init__(self, processes, routers):
        folder = shutil.copytree(DEPLOY / "prometheus", processes.folder / "prometheus")
        config = yaml.safe_load((folder / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        config["scrape_configs"][0]["static_configs"] = [{"targets": [router.address for router in routers]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        (folder / "metrics.key").write_text(SECRETS["METRICS_KEY"])

        address = free_address()
        flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
        process = processes.start("prometheus", "prometheus", *flags, f"--web.listen-address={address}")
        self._http = processes.enter_context(http_client(f"http://{address}/api/v1"))
        process.until(lambda: try_get(f"http://{address}/-/ready").is_success, "Prometheus to be ready")
        process.until(lambda: len(self.query('up{job="skillway"} == 1')) == len(routers), "a scrape of each router")

    def get(self, path, **parameters):
        """The data of an answer from its API. A query that does not parse fails the test."""
        response = self._http.get(path, params=parameters)
        assert response.is_success, f"{parameters}: {response.text}"
        return response.json()["data"]

    def query(self, expression):
        return self.get("/query", query=expression)["result"]
