# The CUDA libraries come as wheels and the driver comes from the host, so the base is plain Python.
FROM python:3.12-slim

ARG CUDA_EXTRA=cuda12
# Kernels that are compiled later, and the verdicts of the known-answer tests, go under /cache.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    CUPY_CACHE_DIR=/cache/cupy \
    XDG_CACHE_HOME=/cache \
    MPLCONFIGDIR=/cache/matplotlib

COPY pyproject.toml README.md LICENSE /src/
COPY gpuml /src/gpuml
# The CPU kernels are stored beside the package, where no volume hides them.
# /cache is open to all, so that `docker run --user` works too.
RUN pip install --no-cache-dir "/src[${CUDA_EXTRA},plot]" \
    && rm -rf /src \
    && gpuml compile --cpu all \
    && rm -rf /cache \
    && useradd --create-home --uid 1000 gpuml \
    && install -d -m 1777 /cache \
    && install -d -o gpuml /data

USER 1000
WORKDIR /data
ENTRYPOINT ["gpuml"]
CMD ["demo"]
