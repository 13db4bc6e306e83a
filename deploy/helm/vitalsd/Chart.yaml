apiVersion: v2
name: vitalsd
description: "Diagnostics for GPU workloads: is it my code or the GPU?"
type: application
version: 0.1.0
appVersion: "0.1.0"
