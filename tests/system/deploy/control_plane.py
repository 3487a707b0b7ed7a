"""A Kubernetes control plane on loopback. It has no node, so pods are admitted but never run."""

import json

import yaml

from harness.certificates import LOOPBACK, Authority
from harness.etcd import Etcd
from harness.ports import free_port
from harness.processes import run
from harness.web import try_get

CONTROLLERS = [
    "deployment-controller",
    "replicaset-controller",
    "horizontal-pod-autoscaler-controller",
    # No pod is admitted until its namespace has the default service account.
    "serviceaccount-controller",
]


class ControlPlane:
    def __init__(self, processes):
        self._processes = processes
        self._authority = Authority(processes.folder, "kubernetes-ca")
        self._admin = self._authority.issue("admin")
        self._port = free_port()
        self._url = f"https://127.0.0.1:{self._port}"
        self._kubeconfig = self._write_kubeconfig()
        self._variables = {"KUBECONFIG": str(self._kubeconfig), "HOME": str(processes.folder)}
        self._start_api_server()
        self._start_controllers()

    def _write_kubeconfig(self):
        cluster = {"server": self._url, "certificate-authority": str(self._authority.file)}
        user = {"client-certificate": str(self._admin.cert), "client-key": str(self._admin.key)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        file = self._processes.folder / "kubeconfig"
        file.write_text(json.dumps(config))
        file.chmod(0o600)
        return file

    def _start_api_server(self):
        etcd = Etcd(self._processes)
        identity = self._authority.issue("kube-apiserver", LOOPBACK)
        server = self._processes.start(
            "kube-apiserver",
            "kube-apiserver",
            f"--etcd-servers={etcd.url}",
            "--bind-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--advertise-address=127.0.0.1",
            # The reconciler refuses to advertise a loopback address.
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--tls-cert-file={identity.cert}",
            f"--tls-private-key-file={identity.key}",
            f"--client-ca-file={self._authority.file}",
            "--anonymous-auth=false",
            f"--service-account-issuer={self._url}",
            f"--service-account-key-file={identity.cert}",
            f"--service-account-signing-key-file={identity.key}",
        )
        tls = self._authority.context(self._admin)
        server.until(lambda: try_get(f"{self._url}/readyz", tls=tls).is_success, "the API server", pause=0.2)

    def _start_controllers(self):
        self._processes.start(
            "kube-controller-manager",
            "kube-controller-manager",
            f"--kubeconfig={self._kubeconfig}",
            f"--controllers={','.join(CONTROLLERS)}",
            "--leader-elect=false",
            "--secure-port=0",
            "--horizontal-pod-autoscaler-sync-period=1s",
            # Otherwise it creates this folder under /usr.
            f"--flex-volume-plugin-dir={self._processes.folder / 'volume-plugins'}",
        )

    def kubectl(self, *arguments, **options):
        return run("kubectl", *arguments, env=self._variables, **options)

    def helm(self, *arguments):
        return run("helm", *arguments, env=self._variables)

    def apply(self, namespace, objects, status=0):
        """Fails on an unknown field, and on any warning, such as one of Pod Security or of a deprecated API."""
        flags = ["--server-side", "--validate=strict", "--warnings-as-errors"]
        text = yaml.safe_dump_all(objects)
        return self.kubectl("apply", "--namespace", namespace, *flags, "-f", "-", input=text, status=status)

    def get(self, namespace, kind):
        return json.loads(self.kubectl("get", kind, "--namespace", namespace, "--output=json").stdout)["items"]
