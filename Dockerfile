# Serves /app/config.toml, which is the example until you mount or copy your own. See docs/deployment.md.
FROM python:3.13-slim

# tini reaps the processes that MCP servers leave behind. Debian keeps only its latest version.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home edrid \
    && install --directory --owner edrid --group edrid --mode 0700 /var/lib/edrid

# Such as: --build-arg EXTRAS=anthropic,google
ARG EXTRAS=""
RUN --mount=type=bind,target=/src \
    pip install --no-cache-dir --constraint /src/constraints.txt "/src${EXTRAS:+[$EXTRAS]}"

COPY config /app
ENV STATE_DIRECTORY=/var/lib/edrid
VOLUME /var/lib/edrid
WORKDIR /var/lib/edrid
USER 10001
EXPOSE 8420

# Not urllib, which would send the check to HTTP_PROXY.
HEALTHCHECK --interval=30s --timeout=5s --start-period=30s \
    CMD ["python", "-IS", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8420); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]

ENTRYPOINT ["tini", "--"]
CMD ["edrid", "serve", "--require-key", "--host", "0.0.0.0", "--port", "8420", "/app/config.toml"]
