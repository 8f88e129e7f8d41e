# tenon for CPUs. Untested: this file has never been built.
#
#   docker build -f deploy/cpu.Dockerfile -t tenon:cpu .

FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -buildvcs=false -o /out/tenon ./cmd/tenon

# tenon installs its pinned ONNX Runtime with npm, and checks its hash.
FROM node:22-bookworm-slim AS onnxruntime
COPY --from=build /out/tenon /usr/local/bin/tenon
RUN XDG_CACHE_HOME=/cache tenon devices --device cpu \
 && mkdir /out && install -m 644 /cache/tenon/onnxruntime/*/libonnxruntime.so* /out

FROM debian:bookworm-slim
COPY --from=onnxruntime /out /opt/onnxruntime/lib
COPY --from=build /out/tenon /usr/local/bin/tenon
ENV TENON_ORT_LIBRARY=/opt/onnxruntime/lib XDG_CACHE_HOME=/tmp/cache
USER 65532:65532
EXPOSE 8000 8001 8002
ENTRYPOINT ["tenon"]
