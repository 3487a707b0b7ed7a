"""Real Skillway processes on loopback, for every Python test and benchmark.

| Module | Job |
|---|---|
| `paths` | Where the repository and the built programs are |
| `waiting`, `ports` | Waiting for a condition; finding a free port |
| `processes`, `cli` | Starting or running any program; running a `skillway` command |
| `router`, `workers`, `etcd`, `postgres` | Starting each part of a fleet |
| `nginx`, `openid` | Starting a load balancer, or an OpenID provider |
| `client` | Calling a skill at any door of a router, and asking what the router knows |
| `web`, `rpc`, `mcp` | The three protocols under `client` |
| `traffic` | Calls that go on in the background |
| `servers`, `otlp` | Stand-ins for the servers that Skillway talks to |
| `callers`, `certificates`, `contracts`, `files` | What goes into a config file or a folder of skills |
| `links` | Checking the links of Markdown files |
| `fixtures` | The pytest fixtures `processes`, `module_processes` and `session_processes` |

A suite's own support file holds only what no other suite could use.
"""
