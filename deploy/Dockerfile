# Untested: no Docker engine has built this. From the checkout: docker build -f deploy/Dockerfile -t weir .
FROM rust:1.100-bookworm AS build
COPY . /weir
RUN cargo install --locked --path /weir/host/app --root /installed

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /var/lib/weir weir
COPY --from=build /installed/bin/weir /usr/local/bin/weir
USER weir
WORKDIR /var/lib/weir
VOLUME /var/lib/weir
ENTRYPOINT ["weir"]
CMD ["serve"]
