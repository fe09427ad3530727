# Installs the pinned clients that the `clients::` black-box tests run, and lints their drivers.
# Whatever is fetched or built stays under target/, so each driver is copied to its dependencies.
out := ../../target/clients
aiokafka_sources := python/driver.py ../../examples/outbox.py
confluent_sources := ../../examples/worker.py ../../examples/order_timeouts.py
rocketmq_sources := python/rocketmq_driver.py
serializer_sources := python/serializers.py
python_sources := $(aiokafka_sources) $(confluent_sources) $(serializer_sources) $(rocketmq_sources)
node_sources := $(wildcard node/*.ts node/*.js) node/tsconfig.json

.PHONY: go kafka-go rocketmq-go python confluent-kafka confluent-serializers rocketmq-python node schemathesis console lint
.DELETE_ON_ERROR:

go: $(out)/kgo.test
kafka-go: $(out)/kafka-go
rocketmq-go: $(out)/rocketmq-go
rocketmq-python: $(out)/rocketmq-python/installed
confluent-kafka: $(out)/confluent-kafka/installed
confluent-serializers: $(out)/confluent-serializers/installed
python: $(out)/aiokafka-old/installed $(out)/aiokafka-current/installed
node: $(out)/node/built
schemathesis: $(out)/schemathesis/installed
console: ../console/node_modules/.package-lock.json

lint: $(out)/linters/installed $(out)/aiokafka-current/installed confluent-kafka confluent-serializers rocketmq-python node console
	$(out)/linters/bin/ruff check --no-cache --config python/pyproject.toml $(python_sources)
	$(out)/linters/bin/ruff format --no-cache --config python/pyproject.toml --diff $(python_sources)
	$(out)/linters/bin/mypy --config-file python/pyproject.toml --cache-dir $(out)/mypy \
		--python-executable $(out)/aiokafka-current/bin/python $(aiokafka_sources)
	$(out)/linters/bin/mypy --config-file python/pyproject.toml --cache-dir $(out)/mypy-confluent \
		--python-executable $(out)/confluent-kafka/bin/python $(confluent_sources)
	$(out)/linters/bin/mypy --config-file python/pyproject.toml --cache-dir $(out)/mypy-serializers \
		--python-executable $(out)/confluent-serializers/bin/python $(serializer_sources)
	$(out)/linters/bin/mypy --config-file python/pyproject.toml --cache-dir $(out)/mypy-rocketmq \
		--python-executable $(out)/rocketmq-python/bin/python $(rocketmq_sources)
	cd $(out)/node && node_modules/.bin/eslint --max-warnings 0 *.ts
	npm --prefix ../console run --silent lint
	go vet -C ../monitoring/schema
	go vet -C kafka-go
	go vet -C rocketmq-go
	go vet -C ../../xtask/kind-config
	test -z "$$(gofmt -l go kafka-go rocketmq-go ../monitoring/schema ../../xtask/kind-config)"

# Only one of franz-go's tests uses KGO_TEST_SCRAM, so a copy gets a line that gives it to every client.
$(out)/kgo.test: $(wildcard go/*) Makefile
	go mod download -C go
	rm -rf $(out)/franz-go
	mkdir -p $(out)
	cp -R "$$(go list -C go -m -f '{{.Dir}}' github.com/twmb/franz-go)" $(out)/franz-go
	chmod -R u+w $(out)/franz-go
	sed -i.orig 's/opts = append(opts, DialTLSConfig(testCert))/&; opts = append(opts, SASL(saslScram))/' \
		$(out)/franz-go/pkg/kgo/helpers_test.go
	go test -C $(out)/franz-go -c -vet=off -o ../kgo.test ./pkg/kgo
	touch $@

$(out)/kafka-go: $(wildcard kafka-go/*)
	go build -C kafka-go -o $(abspath $@)
	touch $@

$(out)/rocketmq-go: $(wildcard rocketmq-go/*)
	go build -C rocketmq-go -o $(abspath $@)
	touch $@

# Without --no-deps, a package that the list forgot would come unpinned.
$(out)/%/installed: python/%.txt
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-deps --requirement $<
	touch $@

$(out)/node/installed: node/package.json node/package-lock.json
	mkdir -p $(@D)
	cp $^ $(@D)
	cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund
	touch $@

$(out)/node/built: $(out)/node/installed $(node_sources)
	cp $(node_sources) $(@D)
	cd $(@D) && node_modules/.bin/tsc
	touch $@

# Its tests and linters find their packages beside them.
../console/node_modules/.package-lock.json: ../console/package.json ../console/package-lock.json
	cd ../console && npm ci --ignore-scripts --no-audit --no-fund
