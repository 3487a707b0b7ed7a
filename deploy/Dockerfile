# From the top of the repository: docker build -f deploy/Dockerfile -t skillway .
ARG RUST_IMAGE=rust:1.95-bookworm
ARG PYTHON_IMAGE=python:3.11-slim-bookworm
ARG DEBIAN_IMAGE=debian:bookworm-slim

# For the Compose file: the build of etcd that Skillway is tested against.
FROM ${DEBIAN_IMAGE} AS etcd
RUN apt-get update \
    && apt-get install -y --no-install-recommends etcd-server etcd-client \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 -m 700 /data
USER 10001:10001
EXPOSE 2379 2380
ENTRYPOINT ["etcd"]

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package skillway

# Routers and workers. Build on it to add your skills and what they import.
FROM ${PYTHON_IMAGE} AS skillway
COPY skill-worker/python /usr/src/skillway-python
RUN pip install --no-cache-dir "/usr/src/skillway-python[otel]" \
    && useradd --uid 10001 --user-group --home-dir /tmp --no-create-home skillway
COPY examples/orders /usr/share/skillway/orders
COPY --from=build /src/target/release/skillway /usr/local/bin/skillway
USER 10001:10001
EXPOSE 7400 7500
ENTRYPOINT ["skillway"]
CMD ["--help"]
