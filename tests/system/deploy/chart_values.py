"""Values for the chart: the fewest that it accepts, and every option turned on."""

MONITORING = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}
OTHER_ROUTERS = {"podSelector": {"matchLabels": {"app.kubernetes.io/instance": "other"}}}
QUEUE_METRIC = {
    "type": "External",
    "external": {
        "metric": {"name": "skillway_queue_length"},
        "target": {"type": "AverageValue", "averageValue": "5"},
    },
}


def egress_to(app, port):
    return {"to": [{"podSelector": {"matchLabels": {"app": app}}}], "ports": [{"protocol": "TCP", "port": port}]}


LEAST = {"etcd": {"urls": ["http://etcd-1:2379", "http://etcd-2:2379"]}}
MOST = {
    "imagePullSecrets": [{"name": "registry"}],
    "etcd": {"urls": ["https://etcd-1:2379"], "tlsSecret": "etcd", "clientCertificate": True, "userSecret": "user"},
    "fleetNamespace": "staging",
    "store": {"urlSecret": "store", "previousUrlSecret": "old-store", "tlsSecret": "store-ca"},
    "podMonitor": {
        "enabled": True,
        "labels": {"release": "prometheus"},
        "interval": "15s",
        "tlsConfig": {"ca": {"secret": {"name": "tls", "key": "ca.crt"}}},
    },
    "networkPolicy": {
        "enabled": True,
        "clients": [{"podSelector": {"matchLabels": {"app": "agent"}}}, MONITORING],
        "otherRouters": [OTHER_ROUTERS],
        "egress": [egress_to("etcd", 2379)],
    },
    "router": {
        "serviceType": "LoadBalancer",
        "port": 443,
        "tlsSecret": "tls",
        "clientCertificates": True,
        "drainSeconds": 3600,
        "stopDelaySeconds": 20,
        "maxUnavailable": "25%",
        "autoscaling": {
            "enabled": True,
            "minReplicas": 3,
            "behavior": {"scaleDown": {"stabilizationWindowSeconds": 600}},
        },
        "egress": [egress_to("postgres", 5432)],
        "podAnnotations": {"example.com/team": "platform", "prometheus.io/port": 7400},
        "nodeSelector": {"kubernetes.io/os": "linux", "example.com/dedicated": True},
        "tolerations": [{"key": "dedicated", "operator": "Exists"}],
    },
    "workers": {
        "orders": {"folder": "/usr/share/skillway/orders"},
        "files": {
            "folder": "/skills",
            "image": "files:1",
            "replicas": 0,
            "locked": True,
            "canary": {"image": "files:2"},
            "etcdUserSecret": "files",
            "env": [{"name": "REGION", "value": "eu"}],
            "volumes": [{"name": "notes", "emptyDir": {}}],
            "volumeMounts": [{"name": "notes", "mountPath": "/notes"}],
        },
        "search": {
            "folder": "/skills",
            "image": "search:1",
            "autoscaling": {"enabled": True, "metrics": [QUEUE_METRIC]},
            "egress": [egress_to("index", 9200)],
            "canary": {"image": "search:2"},
        },
    },
}
