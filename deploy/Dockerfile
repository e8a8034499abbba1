# Build from the repository's root: docker build -f deploy/Dockerfile -t abide .

FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package abide

# Tools run in this image. Use it as a base, and add the programs that your agents need.
FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        bubblewrap ca-certificates curl git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --user-group --create-home --home-dir /var/lib/abide abide \
    && install -d -o abide -g abide /project
COPY --from=build /source/target/release/abide /usr/local/bin/abide

USER abide
WORKDIR /project
VOLUME /var/lib/abide
ENV ABIDE_LISTEN=0.0.0.0:7077
EXPOSE 7077
# tini reaps the orphaned processes that tools leave behind.
ENTRYPOINT ["tini", "--", "abide"]
CMD ["serve"]
