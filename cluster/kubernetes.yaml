# One ingest as a DaskJob of the Dask operator, which removes the cluster when the job succeeds. See README.md.
# Change the lines marked EDIT.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: gdspipe
spec:
  job:
    spec:
      restartPolicy: OnFailure  # Repeating the command resumes it. This also covers a scheduler that is not up yet.
      containers:
        - name: client
          image: &image registry.example.com/gdspipe:latest  # EDIT: the image of the Dockerfile beside this file
          command: [gdspipe, ingest]
          args:
            - /mnt/nvme/clicks  # EDIT
            - --out=/shared/clicks  # EDIT
            - --workers=16  # EDIT: replicas times GPUs a node
            - --engine=gpu
            - --scheduler=$(DASK_SCHEDULER_ADDRESS)
          env:
            - {name: DASK_SCHEDULER_ADDRESS, value: &scheduler "tls://gdspipe-scheduler:8786"}
            - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /tls/ca.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT, value: /tls/cert.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, value: /tls/key.pem}
            - {name: DASK_GDSPIPE__TIMEOUTS__WORKERS, value: 15m}  # Nodes may have to pull the image.
          volumeMounts:
            - &mount-tls {name: tls, mountPath: /tls, readOnly: true}
            - &mount-shared {name: shared, mountPath: /shared}
      volumes:
        - &tls {name: tls, secret: {secretName: gdspipe-tls}}
        - &shared {name: shared, persistentVolumeClaim: {claimName: gdspipe-shared}}  # EDIT: a ReadWriteMany claim

  cluster:
    spec:
      scheduler:
        spec:
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler]
              args:
                - --host=$(POD_IP)
                - --port=8786
                - --protocol=tls
                - --tls-ca-file=/tls/ca.pem
                - --tls-cert=/tls/cert.pem
                - --tls-key=/tls/key.pem
                - --dashboard-address=127.0.0.1:8787  # It has no login: reach it with kubectl port-forward.
              env:
                - &pod-ip {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              volumeMounts: [*mount-tls]
          volumes: [*tls]
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: gdspipe, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}

      worker:
        replicas: 2  # EDIT: one for every node that holds data
        spec:
          nodeSelector: {gdspipe/data: "true"}
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {dask.org/cluster-name: gdspipe, dask.org/component: worker}
          # A node-local file is known by its host's name, and a pod's own name changes at every restart. The node's
          # network also shows which NIC carries an NVMe-oF drive.
          hostNetwork: true
          dnsPolicy: ClusterFirstWithHostNet
          containers:
            - name: worker
              image: *image
              command: [gdspipe, worker]
              args:
                - $(DASK_SCHEDULER_ADDRESS)
                - --host=$(POD_IP)
                - --engine=gpu
                - --tls-ca-file=/tls/ca.pem
                - --tls-cert=/tls/cert.pem
                - --tls-key=/tls/key.pem
              env:
                - *pod-ip
                - {name: DASK_SCHEDULER_ADDRESS, value: *scheduler}  # The operator's own is tcp://.
                - {name: NVIDIA_GDS, value: enabled}  # The NVIDIA container runtime adds /dev/nvidia-fs*.
              resources:
                limits: {nvidia.com/gpu: "8"}  # EDIT: every GPU of a node, so that each drive has its nearest
              securityContext:
                capabilities: {add: [IPC_LOCK]}
              volumeMounts:
                - *mount-tls
                - *mount-shared
                - {name: drives, mountPath: /mnt/nvme, readOnly: true, mountPropagation: HostToContainer}
                - {name: udev, mountPath: /run/udev, readOnly: true}  # Without it no read is direct.
          volumes:
            - *tls
            - *shared
            - {name: drives, hostPath: {path: /mnt/nvme, type: Directory}}  # EDIT
            - {name: udev, hostPath: {path: /run/udev, type: Directory}}
