# A kind of our own, Crew, whose size is the count of a process. Apply with: trimtab apply -f examples/own-kind.yaml
apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterCustomization
metadata:
  name: crew-rules
spec:
  target: {apiVersion: works.example/v1, kind: Crew}
  customizations:
    replicaResource:
      luaScript: >
        function GetReplicas(crew)
          -- Every shift has the same number of hands.
          return crew.spec.shifts * (crew.spec.hands or 1)
        end
    replicaRevision:
      luaScript: >
        function ReviseReplica(crew, count)
          crew.spec.hands = math.ceil(count / crew.spec.shifts)
          return crew
        end
    retention:
      luaScript: >
        function Retain(desired, observed)
          -- A manifest that names no hands leaves them as they were scaled.
          desired.spec.hands = desired.spec.hands or observed.spec.hands
          return desired
        end
    dependencyInterpretation:
      luaScript: >
        function GetDependencies(crew)
          return {{apiVersion = "v1", kind = "ConfigMap", name = crew.spec.rota}}
        end
    statusReflection:
      luaScript: >
        function ReflectStatus(crew)
          local status = crew.status or {}
          return {busy = status.busy or 0, memory = status.memory}
        end
    healthInterpretation:
      luaScript: >
        function InterpretHealth(crew)
          return crew.status ~= nil and (crew.status.stuck or 0) == 0
        end
    statusAggregation:
      luaScript: >
        local kube = require("kube")

        function AggregateStatus(crew, items)
          crew.status = {busy = 0, memory = "0"}
          for _, item in ipairs(items or {}) do
            local status = item.status or {}
            crew.status.busy = crew.status.busy + (status.busy or 0)
            crew.status.memory = kube.resourceAdd(crew.status.memory, status.memory)
          end
          return crew
        end
---
kind: DesiredLrp
process_guid: hands
stack: linux
instances: 0
actions:
  - run: {path: sleep, args: ["3600"]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: weekdays}
data: {start: "08:00"}
---
apiVersion: works.example/v1
kind: Crew
metadata:
  name: night
  labels: {site: docks}
  annotations: {trimtab/process: hands}
spec: {shifts: 2, rota: weekdays}
