# What `cargo xtask image` builds with Docker or Podman, where it cannot make the nodes' binaries itself.
# For Docker without buildx, xtask/src/engine.rs leaves out the mounts.
FROM docker.io/library/rust:1.95-bookworm AS build
# amd64 or arm64, for the stage `archive`. One that is not the engine's own is cross-compiled, because
# rustc often crashes under emulation.
ARG ARCHITECTURE=""
RUN if [ -n "$ARCHITECTURE" ] && [ "$ARCHITECTURE" != "$(dpkg --print-architecture)" ]; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends "crossbuild-essential-$ARCHITECTURE" \
        && rustup target add x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu; \
    fi
WORKDIR /src
COPY . .
ARG PROFILE=release
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo xtask image --no-engine --out /image.tar --profile "$PROFILE" ${ARCHITECTURE:+--platform "$ARCHITECTURE"} \
    && mkdir /files \
    && tar --extract --file /image.tar --directory / layer.tar \
    && tar --extract --file /layer.tar --directory /files

# xtask copies the finished archive out of this, since builders disagree on what `--platform` means for a stage.
FROM scratch AS archive
COPY --from=build /image.tar /

# The same image, for a plain `docker build` or `podman build`.
FROM scratch
COPY --from=build /files /
ENV PATH=/usr/local/bin
USER 65532:65532
WORKDIR /
ENTRYPOINT ["/usr/local/bin/tailrace"]
