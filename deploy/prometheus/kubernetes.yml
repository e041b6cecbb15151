# For a Prometheus inside the cluster, with the right to list and watch pods in namespace pmc.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - recording.yml
  - alerts.yml

scrape_configs:
  - job_name: pmc
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [pmc]
    relabel_configs:
      - source_labels:
          - __meta_kubernetes_pod_label_app_kubernetes_io_name
          - __meta_kubernetes_pod_container_port_name
        regex: pmcd;metrics
        action: keep
      # The counts are the node's, and outlive the pod.
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
