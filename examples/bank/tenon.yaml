# yaml-language-server: $schema=../../docs/tenon.schema.json
#
# Two small devices carved out of one CPU core, so that this runs on any machine.
# Neither has room for the whole model, so tenon has to cut it.
# With GPUs, write use: "cuda:0" and use: "cuda:1", and leave the memory out.
version: 1
devices:
  - {name: left, use: "cpu:0", memory: 1.5MiB}
  - {name: right, use: "cpu:0", memory: 1.5MiB}
models:
  - path: fraud.onnx # its weights are made up
    slo: 50ms
    rate: 100
    peak_rate: 300
