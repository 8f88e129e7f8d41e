# yaml-language-server: $schema=../../docs/tenon.schema.json
#
# A wastewater plant's 24 small models, for tenon share. Their weights are made up.
version: 1
models:
  - {path: "pumps/*.onnx", slo: 50ms, rate: 20} # anomalies in 38 readings; dynamic int8
  - {path: "blowers/*.onnx", slo: 50ms, rate: 10, peak_rate: 40} # faults in vibration; QDQ int8
  - {path: "cameras/*.onnx", slo: 200ms, rate: 10, max_batch: 8} # foam on a tank; QDQ int8
  - {path: "dosers/*.onnx", slo: 10ms, rate: 100} # a control loop; float32
