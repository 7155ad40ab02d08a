bench: $(BUILD)/bench/idle_tool.so

$(BUILD)/bench/idle_tool.so: tests/bench/idle_tool.c | test-setup
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(CFLAGS) $(call cuda_headers,13) -pthread -fPIC -shared -o $@ $< -ldl
