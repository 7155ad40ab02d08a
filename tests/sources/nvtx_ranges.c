/* Uses every form of NVTX range through NVIDIA's real headers, and prints what its pushes and pops return. It compiles
 * only if the product's view of NVTX agrees with those headers. */
#include <errno.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "preload/nvtx/abi.h"

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)

SAME(EXPORT_TABLE_CALLBACKS, NVTX_ETID_CALLBACKS);
SAME(MODULE_CORE, NVTX_CB_MODULE_CORE);
SAME(MODULE_CORE2, NVTX_CB_MODULE_CORE2);
SAME(SLOT_POP, NVTX_CBID_CORE_RangePop);
SAME(SLOT_CREATE_W, NVTX_CBID_CORE2_DomainCreateW);
SAME(MESSAGE_REGISTERED, NVTX_MESSAGE_TYPE_REGISTERED);
SAME(DEPTH_NOT_TRACKED, NVTX_NO_PUSH_POP_TRACKING);
SAME(PAYLOAD_TYPE_ENTRIES, (uint32_t)NVTX_PAYLOAD_TYPE_EXT);
SAME(sizeof(struct nvtx_attributes), sizeof(nvtxEventAttributes_t));
SAME(offsetof(struct nvtx_attributes, entry_count), offsetof(nvtxEventAttributes_t, reserved0));
SAME(offsetof(struct nvtx_attributes, entries), offsetof(nvtxEventAttributes_t, payload));
SAME(offsetof(struct nvtx_attributes, message), offsetof(nvtxEventAttributes_t, message));
SAME(sizeof(struct nvtx_payload_entry), sizeof(nvtxPayloadData_t));

#define ATTRIBUTES(...)                                                                                                \
    (&(nvtxEventAttributes_t){.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, __VA_ARGS__})
#define NARROW(text) ATTRIBUTES(.messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = (text))
#define WIDE(text) ATTRIBUTES(.messageType = NVTX_MESSAGE_TYPE_UNICODE, .message.unicode = (text))
#define REGISTERED(handle) ATTRIBUTES(.messageType = NVTX_MESSAGE_TYPE_REGISTERED, .message.registered = (handle))

static void *end_elsewhere(void *id)
{
    nvtxRangeEnd(*(nvtxRangeId_t *)id);
    return NULL;
}

static void every_form(void)
{
    char reused[] = "narrow";
    printf("%d", nvtxRangePushA(reused));
    memset(reused, 'x', strlen(reused));
    printf(" %d", nvtxRangePushW(L"wide \u00e9\u4e16\U0001F600"));
    printf(" %d", nvtxRangePushEx(NARROW("attributes")));

    nvtxDomainHandle_t domain = nvtxDomainCreateA("io");
    printf(" %d", nvtxDomainRangePushEx(domain, REGISTERED(nvtxDomainRegisterStringA(domain, "registered"))));
    printf(" %d",
           nvtxDomainRangePushEx(nvtxDomainCreateW(L"io"), REGISTERED(nvtxDomainRegisterStringW(domain, L"\u00fc"))));
    for (int i = 0; i < 2; i++)
        printf(" %d", nvtxDomainRangePop(domain));
    for (int i = 0; i < 4; i++)
        printf(" %d", nvtxRangePop());
    putchar('\n');

    nvtxRangeEnd(nvtxRangeStartW(L"started wide"));
    nvtxRangeEnd(nvtxRangeStartEx(WIDE(L"started with attributes")));
    nvtxDomainRangeEnd(domain, nvtxDomainRangeStartEx(domain, NARROW("started")));
    nvtxRangeId_t id = nvtxRangeStartA("ended elsewhere");
    pthread_t thread;
    pthread_create(&thread, NULL, end_elsewhere, &id);
    pthread_join(thread, NULL);

    nvtxMarkA("mark");
    nvtxMarkW(L"wide mark");
    nvtxMarkEx(NARROW("mark with attributes"));
    nvtxDomainMarkEx(domain, NARROW("mark"));
    nvtxNameOsThreadA(1, "ignored");
    nvtxDomainDestroy(domain);
}

static void awkward_input(void)
{
    static char huge[100000];
    memset(huge, 'h', sizeof huge - 1);
    nvtxDomainHandle_t domain = nvtxDomainCreateA("d");
    errno = EDOM;
    nvtxRangePushA(huge);
    nvtxDomainRangePushEx(domain, NARROW(huge));
    nvtxDomainRangePop(domain);
    nvtxRangePushA(NULL);
    nvtxRangePushEx(NULL);
    nvtxRangePushEx(REGISTERED(NULL));
    nvtxRangePushA("bad \xff byte");
    for (int i = 0; i < 5; i++)
        nvtxRangePop();
    printf("errno %s\n", errno == EDOM ? "kept" : "changed");
}

static void across_fork(void)
{
    nvtxDomainHandle_t domain = nvtxDomainCreateA("made");
    nvtxStringHandle_t text = nvtxDomainRegisterStringA(domain, "before the fork");
    nvtxRangePushA("open at the fork");
    pid_t child = fork();
    nvtxDomainRangePushEx(domain, REGISTERED(text));
    nvtxDomainRangePop(domain);
    nvtxRangePop();
    if (child == 0)
        _exit(0);
    waitpid(child, NULL, 0);
}

int main(int argc, char **argv)
{
    const char *scenario = argc > 1 ? argv[1] : "";
    if (strcmp(scenario, "awkward") == 0)
        awkward_input();
    else if (strcmp(scenario, "fork") == 0)
        across_fork();
    else
        every_form();
    return 0;
}
