/* hf:OWNER/NAME, from a Hub on loopback. */
#include <fcntl.h>

#include "base/numbers.h"
#include "formats/hub_server.h"
#include "formats/safetensors_files.h"

#define REPOSITORY "home/hub/models--me--net"
#define SECOND_COMMIT "2222222222222222222222222222222222222222"

/* Of the file with the tensor "a", by sha256sum, and of "{}", by git hash-object. */
#define WEIGHTS_HASH "a1e2d013f6d32f82029cc9c82ba7644d3190aa1957a2f14a5667ed26f0c727c4"
#define CONFIG_HASH "9e26dfeeb6e641a33dae4961196235bdb965b21b"
#define PARTIAL REPOSITORY "/blobs/" WEIGHTS_HASH ".incomplete"

/* 128 bytes. */
static void write_tensor(const char *path, char name) {
    file_path header =
        path_format("{'%c':{'dtype':'U8','shape':[65],'data_offsets':[0,65]}}", name);
    write_safetensors(path, header.chars, NULL, 65);
}

static void publish(char tensor) {
    scratch_write_text("served/config.json", "{}");
    write_tensor("served/model.safetensors", tensor);
}

static void assert_opens(const char *name, const char *tensors) {
    trga_weights *weights = NULL;
    short_text names = {""};
    assert_ok(trga_weights_open(&weights, name));
    for (int i = 0; trga_weights_tensor(weights, i) != NULL; i++) {
        text_append(names.chars, sizeof names.chars, "%s", trga_weights_tensor(weights, i)->name);
    }
    trga_weights_free(weights);
    assert_string_equal(names.chars, tensors);
}

static void assert_refused(const char *name, trga_status status, const char *words) {
    trga_weights *weights = NULL;
    assert_fails(trga_weights_open(&weights, name), status, words);
}

static void assert_link(const char *path, const char *target) {
    char actual[200] = "";
    assert_true(readlink(path, actual, sizeof actual - 1) > 0);
    assert_string_equal(actual, target);
}

TEST(hashes_have_their_published_values) {
    static char million[1000000];
    short_text digits;
    scratch_write_text("file", "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq");
    assert_ok(digest_file(&digits, DIGEST_SHA256, "file"));
    assert_string_equal(digits.chars,
                        "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
    scratch_write("file", memset(million, 'a', sizeof million), sizeof million);
    assert_ok(digest_file(&digits, DIGEST_SHA256, "file"));
    assert_string_equal(digits.chars,
                        "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
    assert_ok(digest_file(&digits, DIGEST_GIT_BLOB, "file"));
    assert_string_equal(digits.chars, "de1fbf0c2f34f67f01f355f31ed0cf7319643c5e");
}

TEST(a_model_is_downloaded_once_into_the_standard_cache) {
    publish('a');
    assert_opens("hf:me/net", "a");
    assert_string_equal(scratch_read(REPOSITORY "/refs/main", NULL), FIRST_COMMIT);
    assert_link(REPOSITORY "/snapshots/" FIRST_COMMIT "/config.json", "../../blobs/" CONFIG_HASH);
    assert_link(REPOSITORY "/snapshots/" FIRST_COMMIT "/model.safetensors",
                "../../blobs/" WEIGHTS_HASH);
    assert_int_equal(scratch_count(REPOSITORY "/blobs"), 2);
    assert_contains(requests_of(HUB), "GET /me/net/resolve/" FIRST_COMMIT "/model.safetensors");
    assert_opens("hf:me/net", "a");
    assert_null(strstr(requests_of(HUB), "GET"));
    assert_opens("hf:me/net@" FIRST_COMMIT, "a");
    assert_string_equal(requests_of(HUB), "");

    assert_int_equal(unlink(REPOSITORY "/blobs/" WEIGHTS_HASH), 0);
    assert_opens("hf:me/net@v1.0", "a");
    assert_string_equal(scratch_read(REPOSITORY "/refs/v1.0", NULL), FIRST_COMMIT);
}

TEST(a_new_commit_replaces_the_old_only_when_it_is_whole) {
    publish('a');
    assert_opens("hf:me/net", "a");
    publish('b');
    hub.commit = SECOND_COMMIT;
    hub.script = "x";
    assert_opens("hf:me/net", "a");
    assert_contains(scratch_log(), "does not have the checksum");
    assert_int_equal(scratch_count(REPOSITORY "/blobs"), 2);
    assert_opens("hf:me/net", "b");
    assert_string_equal(scratch_read(REPOSITORY "/refs/main", NULL), SECOND_COMMIT);
    assert_int_equal(scratch_count(REPOSITORY "/blobs"), 3);
}

TEST(the_cache_serves_when_offline_or_when_the_hub_is_down) {
    assert_false(setenv("HF_HUB_OFFLINE", "True", 1) || setenv("HF_HUB_CACHE", "theirs", 1));
    assert_refused("hf:me/net", TRGA_ERROR_IO, "not in theirs, and HF_HUB_OFFLINE is set");
    scratch_write_text("theirs/models--me--net/refs/main", SECOND_COMMIT);
    write_tensor("theirs/models--me--net/snapshots/" SECOND_COMMIT "/model.safetensors", 'c');
    assert_opens("hf:me/net", "c");
    assert_string_equal(requests_of(HUB), "");
    assert_false(setenv("HF_HUB_OFFLINE", "0", 1));
    hub.refusal = 503;
    assert_opens("hf:me/net", "c");
    assert_contains(scratch_log(), "using the copy in the cache");
}

TEST(a_cut_download_goes_on_from_where_it_stopped) {
    publish('a');
    hub.script = "c";
    assert_opens("hf:me/net", "a");
    assert_contains(requests_of(STORE), "Range: bytes=64-");
}

TEST(what_another_process_left_is_used_if_it_is_right) {
    static const struct {
        const char *source, *script, *asked;
        size_t size;
    } cases[] = {{"served/model.safetensors", "", "bytes=100-", 100},
                 {"served/model.safetensors", "w", "bytes=100-", 100},
                 {"other", "", "GET", 128}};
    publish('a');
    write_tensor("other", 'b');
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_null(strstr(scratch_log(), "trying again"));
        scratch_write(PARTIAL, scratch_read(cases[i].source, NULL), cases[i].size);
        hub.script = cases[i].script;
        assert_opens("hf:me/net", "a");
        assert_contains(requests_of(STORE), cases[i].asked);
        assert_false(path_exists(PARTIAL) || unlink(REPOSITORY "/blobs/" WEIGHTS_HASH));
    }
}

TEST(a_full_disk_is_an_error_and_keeps_what_arrived) {
    publish('a');
    scratch_limit_files(100);
    assert_refused("hf:me/net", TRGA_ERROR_IO, "cannot write");
    scratch_limit_files(-1);
    assert_opens("hf:me/net", "a");
    assert_contains(requests_of(STORE), "Range: bytes=100-");
}

static void finish_other_download(trga_log_level level, const char *line, void *lock) {
    if (level == TRGA_LOG_INFO && strstr(line, "waiting for another download") != NULL) {
        write_tensor(REPOSITORY "/blobs/" WEIGHTS_HASH, 'a');
        file_close(*(int *)lock);
    }
}

TEST(a_download_that_another_process_has_begun_is_awaited) {
    const char *path = "home/hub/.locks/models--me--net/" WEIGHTS_HASH ".lock";
    publish('a');
    scratch_write_text(path, "");
    int lock = open(path, O_RDWR);
    assert_true(file_try_lock(lock));
    trga_set_log(finish_other_download, &lock);
    assert_opens("hf:me/net", "a");
    trga_set_log(NULL, NULL);
    assert_string_equal(requests_of(STORE), "");
}

TEST(the_token_goes_to_the_hub_alone_and_into_no_message) {
    publish('a');
    scratch_write_text("home/token", "hf_saved\n");
    assert_opens("hf:me/net", "a");
    assert_contains(requests_of(HUB), "Authorization: Bearer hf_saved\r\n");
    const char *store = requests_of(STORE);
    assert_true(strstr(store, "GET") != NULL && strstr(store, "hf_saved") == NULL);

    hub.refusal = 403;
    assert_false(setenv("HF_TOKEN", "hf_given", 1));
    assert_refused("hf:me/gated", TRGA_ERROR_IO, "403; check the name, and that your token");
    assert_contains(requests_of(HUB), "Bearer hf_given\r\n");
    assert_true(strstr(trga_error_message(), "hf_") == NULL &&
                strstr(scratch_log(), "hf_") == NULL);
    assert_false(setenv("HF_TOKEN", "hf_given\r\nX-Other: 1", 1));
    assert_refused("hf:me/gated", TRGA_ERROR_INVALID, "HF_TOKEN does not hold a token");
    assert_null(strstr(trga_error_message(), "hf_"));
}

TEST(a_proxy_in_the_environment_is_used) {
    publish('a');
    assert_false(unsetenv("no_proxy") || setenv("http_proxy", hub.urls[HUB].chars, 1));
    hub.refusal = 401;
    assert_refused("hf:me/net", TRGA_ERROR_IO, "set HF_TOKEN");
    assert_contains(requests_of(HUB), "HEAD http://127.0.0.1"); /* only a proxy is told the host */
}

TEST(shards_are_downloaded_with_their_index) {
    write_tensor("served/one", 'a');
    write_tensor("served/two", 'b');
    scratch_write_text("served/model.safetensors.index.json",
                       "{\"weight_map\": {\"a\": \"one\", \"b\": \"three\"}}");
    assert_refused("hf:me/net", TRGA_ERROR_INVALID, "\"three\"");
    scratch_write_text("served/model.safetensors.index.json",
                       "{\"weight_map\": {\"a\": \"one\", \"b\": \"two\"}}");
    hub.commit = SECOND_COMMIT;
    assert_opens("hf:me/net", "ab");
}

TEST(no_name_from_the_user_or_the_server_leaves_the_cache) {
    static const char *const names[] = {"hf:",          "hf:net",         "hf:me/",
                                        "hf:../net",    "hf:me/net/more", "hf:me/net@",
                                        "hf:me/net@..", "hf:me/net?x"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_refused(names[i], TRGA_ERROR_INVALID, "write hf:OWNER/NAME");
    }
    assert_string_equal(requests_of(HUB), "");
    publish('a');
    assert_refused("hf:me/nett", TRGA_ERROR_IO, "no model of that name");
    hub.tag = "../../../outside";
    assert_refused("hf:me/net", TRGA_ERROR_IO, "did not answer as the Hub does");
    hub.tag = NULL;
    hub.commit = "../../../../../../../../../../../outside";
    assert_refused("hf:me/net", TRGA_ERROR_IO, "did not answer as the Hub does");
    assert_int_equal(scratch_count("."), 1);
}

TEST(a_tokenizer_comes_with_its_model_or_without_the_weights) {
    trga_tokenizer *tokenizer = NULL;
    publish('a');
    assert_fails(trga_tokenizer_open(&tokenizer, "hf:me/net"), TRGA_ERROR_IO,
                 "with a tokenizer.json");
    hub.commit = SECOND_COMMIT;
    scratch_write_text("served/config.json", "{\"model_type\": \"bert\"}");
    scratch_write_text("served/vocab.txt", "[UNK]\n[CLS]\n[SEP]\n");
    assert_ok(trga_tokenizer_open(&tokenizer, "hf:me/net"));
    assert_int_equal(trga_tokenizer_size(tokenizer), 3);
    trga_tokenizer_free(tokenizer);
    assert_null(strstr(requests_of(HUB), "model.safetensors"));

    hub.commit = FIRST_COMMIT;
    assert_false(setenv("HF_HUB_CACHE", "another", 1));
    assert_opens("hf:me/net", "a");
    assert_false(setenv("HF_HUB_OFFLINE", "1", 1));
    assert_ok(trga_tokenizer_open(&tokenizer, "hf:me/net"));
    trga_tokenizer_free(tokenizer);
}

TEST(an_unsupported_model_is_refused_before_its_weights_are_fetched) {
    trga_model *model = NULL;
    publish('a');
    scratch_write_text("served/config.json", "{\"model_type\": \"llama\"}");
    assert_fails(trga_model_open(&model, "hf:me/net", NULL), TRGA_ERROR_UNSUPPORTED,
                 "hf:me/net: its architecture is \"llama\"");
    assert_null(strstr(requests_of(HUB), "model.safetensors"));
    assert_opens("hf:me/net", "a");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        HUB_TEST(hashes_have_their_published_values),
        HUB_TEST(a_model_is_downloaded_once_into_the_standard_cache),
        HUB_TEST(a_new_commit_replaces_the_old_only_when_it_is_whole),
        HUB_TEST(the_cache_serves_when_offline_or_when_the_hub_is_down),
        HUB_TEST(a_cut_download_goes_on_from_where_it_stopped),
        HUB_TEST(what_another_process_left_is_used_if_it_is_right),
        HUB_TEST(a_full_disk_is_an_error_and_keeps_what_arrived),
        HUB_TEST(a_download_that_another_process_has_begun_is_awaited),
        HUB_TEST(the_token_goes_to_the_hub_alone_and_into_no_message),
        HUB_TEST(a_proxy_in_the_environment_is_used),
        HUB_TEST(shards_are_downloaded_with_their_index),
        HUB_TEST(an_unsupported_model_is_refused_before_its_weights_are_fetched),
        HUB_TEST(a_tokenizer_comes_with_its_model_or_without_the_weights),
        HUB_TEST(no_name_from_the_user_or_the_server_leaves_the_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
