# Stand-ins for the base images of deploy/Dockerfile, so that scripts/test-image needs no image registry.
# The context holds a Debian root file system.

FROM scratch AS debian
COPY . /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# The host's authorities let pip and Cargo work wherever they work on the host.
FROM debian AS trusting
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates
COPY --from=host-certificates ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt

# As in the official image, python3 and pip are in /usr/local.
FROM trusting AS python
RUN apt-get install -y --no-install-recommends python3-venv && python3 -m venv /usr/local

FROM trusting AS rust
RUN apt-get install -y --no-install-recommends gcc libc6-dev make
COPY --from=host-toolchain bin /usr/local/bin
COPY --from=host-toolchain lib /usr/local/lib
