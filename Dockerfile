FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY requirements.lock ./
RUN python -m venv /opt/coweave && pip install --no-cache-dir uv
COPY . .
# The lock file also pins the development tools, so it only constrains here.
RUN uv pip install --no-cache --compile-bytecode --python /opt/coweave --constraint requirements.lock .

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --create-home coweave \
    && install -d -o coweave -g coweave /var/lib/coweave /var/cache/coweave
COPY --from=build /opt/coweave /opt/coweave
ENV PATH=/opt/coweave/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    COWEAVE_DATA_DIR=/var/lib/coweave \
    NUMBA_CACHE_DIR=/var/cache/coweave
USER 10001:10001
WORKDIR /var/lib/coweave
# Compiles the numerical code for this machine's CPU. On another model, a worker compiles again as it starts.
RUN python -c "import coweave_worker.preload"
EXPOSE 8000
ENTRYPOINT ["coweave"]
CMD ["api", "--host", "0.0.0.0"]
