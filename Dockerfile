# ppdet_lite for a CPU. docs/installation.md#docker shows how to run it.
# paddle2onnx has no wheel for a Python after 3.12.
FROM python:3.12 AS build
COPY . /source
# Without the kernels the build would succeed too, so look for them.
RUN pip wheel --no-deps --wheel-dir /wheel /source \
    && python -m zipfile --list /wheel/*.whl | grep -q 'kernels/portable.*\.so'

FROM python:3.12-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
ARG EXTRAS=cpu,onnx,hub,serve
RUN --mount=from=build,source=/wheel,target=/wheel \
    pip install --no-cache-dir "$(ls /wheel/*.whl)[${EXTRAS}]"

# Any user id works, and downloads stay in the folder that is mounted at /work.
ENV HOME=/tmp XDG_CACHE_HOME=/work/.cache
RUN install --directory --mode 1777 /work
WORKDIR /work
USER 1000:1000
ENTRYPOINT ["ppdet-lite"]
CMD ["--help"]
