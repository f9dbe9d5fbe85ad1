# A Paddock cluster of three members, with TLS. Before you apply this file, replace YOUR_IMAGE with an
# image that has `paddock` and `sh`, and make the Secret that holds the certificates and the
# administrator's credential:
#
#   paddock certs paddock-0.paddock paddock-1.paddock paddock-2.paddock --client app
#   head -c 24 /dev/urandom | base64 > certs/admin-token
#   kubectl create secret generic paddock --from-file=certs/admin-token \
#     $(printf -- '--from-file=%s ' certs/member-*.pem certs/*-ca.pem)
#
# Clients connect to paddock-0.paddock:2281,paddock-1.paddock:2281,paddock-2.paddock:2281.
apiVersion: v1
kind: Service
metadata:
  name: paddock
spec:
  clusterIP: None
  # Members must resolve each other's names to bootstrap the cluster, and none is ready before that.
  publishNotReadyAddresses: true
  selector: { app: paddock }
  ports:
    - { name: clients, port: 2281 }
    - { name: members, port: 2888 }
    - { name: http, port: 7181 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: paddock
spec:
  # Three voters keep their quorum only while two of them are up.
  maxUnavailable: 1
  selector:
    matchLabels: { app: paddock }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: paddock
spec:
  serviceName: paddock
  replicas: 3
  # The bootstrap needs every member, so no pod may wait for another to be ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: paddock }
  template:
    metadata:
      labels: { app: paddock }
    spec:
      securityContext: { runAsUser: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: paddock }
      containers:
        - name: paddock
          image: YOUR_IMAGE
          env:
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          # The server's id is the pod's ordinal plus one.
          command:
            - sh
            - -ec
            - |
              expr "${POD##*-}" + 1 > /data/myid
              cat > /data/zoo.cfg <<END
              dataDir=/data
              server.1=paddock-0.paddock:2888:3888
              server.2=paddock-1.paddock:2888:3888
              server.3=paddock-2.paddock:2888:3888
              quorumListenOnAllIPs=true
              sslQuorum=true
              ssl.quorum.keyStore.location=/secret/member-$POD.paddock.pem
              ssl.quorum.trustStore.location=/secret/members-ca.pem
              secureClientPort=2281
              ssl.keyStore.location=/secret/member-$POD.paddock.pem
              ssl.trustStore.location=/secret/clients-ca.pem
              adminTokenFile=/secret/admin-token
              httpPort=7181
              httpPortAddress=0.0.0.0
              END
              exec paddock serve --config /data/zoo.cfg --json
          # A member answers on no port until it has loaded its tree, which takes a while if that is large.
          startupProbe:
            httpGet: { path: /livez, port: 7181 }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /livez, port: 7181 }
          readinessProbe:
            httpGet: { path: /readyz, port: 7181 }
            periodSeconds: 2
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: secret, mountPath: /secret, readOnly: true }
      volumes:
        - name: secret
          secret: { secretName: paddock, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 25Gi }
