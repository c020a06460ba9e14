# A Ray cluster for `percore ... --ray auto`. This example has not been tried.
# Copy the model to the head's pod, and run percore there.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: percore}
spec:
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        containers: [{name: head, image: YOUR_IMAGE}]   # Ray, percore and the backend
  workerGroupSpecs:
    - groupName: c7i                                    # and a group like it for each type
      replicas: 3
      rayStartParams: {labels: instance-type=c7i.xlarge, num-cpus: "4"}
      template:
        spec:
          nodeSelector: {node.kubernetes.io/instance-type: c7i.xlarge}
          containers:
            - name: worker
              image: YOUR_IMAGE
              resources: {requests: {cpu: "3"}}         # one pod a machine; a limit would be a quota
