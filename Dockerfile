# docker build -t triga .                  an image whose entry point is the command
# docker build --target test .             the tests, in the image that it is built in
#
# For GPUs, give both BASE images as NVIDIA's; see docs/install.md.
ARG BUILD_BASE=debian:bookworm-slim
ARG RUN_BASE=debian:bookworm-slim

FROM ${BUILD_BASE} AS build
WORKDIR /triga
COPY . .
RUN ./run package

FROM build AS test
RUN ./run test

FROM ${RUN_BASE}
RUN --mount=from=build,source=/triga/build,target=/mnt \
    apt-get update \
    && apt-get install -y --no-install-recommends /mnt/triga_*.deb ca-certificates libgloo0 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /work
ENTRYPOINT ["triga"]
CMD ["--help"]
