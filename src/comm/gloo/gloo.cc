/* The wire of Gloo, over TCP. */
#include <gloo/allgatherv.h>
#include <gloo/allreduce.h>
#include <gloo/alltoallv.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <sched.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "device/wire.h"

struct wire_channel {
    std::shared_ptr<gloo::Context> context;
};

namespace {

using context_pointer = std::shared_ptr<gloo::Context>;

constexpr int MESH_ATTEMPTS = 4;
constexpr std::chrono::seconds FIRST_MESH_TIMEOUT{3};
constexpr std::chrono::hours NO_TIMEOUT{24 * 365}; /* the relay keeps the deadline */
constexpr uint32_t FAREWELL_TAG = 1;
constexpr uint8_t MESSAGE_SLOT_PREFIX = 0x7F; /* which none of Gloo's collectives has */

/* A corner of the control plane's store. */
class store final : public gloo::rendezvous::Store {
  public:
    store(const wire_group &group, int attempt)
        : group(group), prefix(std::string(group.name) + "/" + std::to_string(attempt) + "/") {
    }

    void set(const std::string &key, const std::vector<char> &value) override {
        check(group.put((prefix + key).c_str(), value.data(), value.size()));
    }

    std::vector<char> get(const std::string &key) override {
        std::vector<char> value(gloo::transport::Address::kMaxByteSize * (group.size + 2));
        size_t size = value.size();
        check(group.get(value.data(), &size, (prefix + key).c_str()));
        value.resize(size);
        return value;
    }

    void wait(const std::vector<std::string> & /* as `get` does */) override {
    }

    /* Whether all the ranks say yes. */
    bool unanimous(const std::string &question, bool yes) {
        set(question + std::to_string(group.rank), {static_cast<char>(yes)});
        for (int rank = 0; rank < group.size; rank++) {
            yes = get(question + std::to_string(rank)).at(0) != 0 && yes;
        }
        return yes;
    }

  private:
    static void check(trga_status status) {
        if (status != TRGA_OK) {
            throw std::runtime_error("the ranks could not exchange their addresses");
        }
    }

    const wire_group &group;
    std::string prefix;
};

/* A device's thread spins for as long as another holds a connection's lock. So it must not take the
 * core from that one by waking, and it inherits a policy under which it cannot. */
class modest_children final {
#ifdef SCHED_BATCH
  public:
    modest_children() : changed(sched_getscheduler(0) == SCHED_OTHER && set(SCHED_BATCH)) {
    }

    ~modest_children() {
        (void)(changed && set(SCHED_OTHER));
    }

  private:
    static bool set(int policy) {
        sched_param usual{};
        return sched_setscheduler(0, policy, &usual) == 0;
    }

    bool changed;
#endif
};

std::shared_ptr<gloo::transport::Device> make_device(const std::string &address) {
    [[maybe_unused]] modest_children while_it_is_made;
    gloo::transport::tcp::attr where;
    const char *names = std::getenv("GLOO_SOCKET_IFNAME");
    bool one_host = address.rfind("127.", 0) == 0 || address == "::1";
    if (one_host || names == nullptr || *names == '\0') {
        where.hostname = address;
        return gloo::transport::tcp::CreateDevice(where);
    }
    where.iface = std::string(names).substr(0, std::string(names).find(','));
    try {
        return gloo::transport::tcp::CreateDevice(where);
    } catch (const std::exception &) {
        throw std::runtime_error("GLOO_SOCKET_IFNAME is " + where.iface +
                                 ", but no interface of that name has an address");
    }
}

void barrier(const context_pointer &context, uint32_t tag) {
    gloo::BarrierOptions options(context);
    options.setTag(tag);
    gloo::barrier(options);
}

template <typename count> std::vector<count> sizes_of(const wire_parts &parts, int ranks) {
    return std::vector<count>(parts.sizes, parts.sizes + ranks);
}

void all_to_all(const context_pointer &context, const wire_parts &in, const wire_parts &out) {
    gloo::AlltoallvOptions options(context);
    options.setInput(out.start, sizes_of<int64_t>(out, context->size));
    options.setOutput(in.start, sizes_of<int64_t>(in, context->size));
    gloo::alltoallv(options);
}

/* Uses every connection, both ways. */
void greet(const context_pointer &context) {
    std::vector<int> ones(context->size, 1);
    std::vector<char> out(context->size);
    std::vector<char> in(context->size);
    all_to_all(context, {in.data(), ones.data(), nullptr}, {out.data(), ones.data(), nullptr});
}

/* Gloo takes the first caller on a port for the rank that it expects there. So its ports open only
 * when all the ranks are ready, and a mesh that a stranger has got into is made again. */
context_pointer make_mesh(const wire_group &group) {
    auto device = make_device(group.address);
    std::string reason = "another rank could not connect";
    for (int attempt = 0; attempt < MESH_ATTEMPTS; attempt++) {
        store shared(group, attempt);
        shared.unanimous("ready", true);
        auto context = std::make_shared<gloo::rendezvous::Context>(group.rank, group.size);
        try {
            context->setTimeout(FIRST_MESH_TIMEOUT * (attempt + 1));
            context->connectFullMesh(shared, device);
            greet(context);
            context->setTimeout(NO_TIMEOUT);
        } catch (const std::exception &error) {
            reason = error.what();
            context.reset();
        }
        if (shared.unanimous("connected", context != nullptr)) {
            return context;
        }
    }
    throw std::runtime_error(reason + "; set GLOO_SOCKET_IFNAME to an interface on which the hosts "
                                      "reach each other's ports");
}

template <typename element> void sum(const context_pointer &context, const wire_call &call) {
    void (*add)(void *, const void *, const void *, size_t) = gloo::sum<element>;
    gloo::AllreduceOptions options(context);
    options.setOutput(reinterpret_cast<element *>(call.buffer), call.count);
    options.setReduceFunction(add);
    gloo::allreduce(options);
}

void pass_messages(const context_pointer &context, const wire_call &call) {
    std::unique_ptr<gloo::transport::UnboundBuffer> buffers[WIRE_MOST_MESSAGES];
    uint64_t slot = gloo::Slot::build(MESSAGE_SLOT_PREFIX, 0);
    for (int i = 0; i < call.count; i++) {
        const wire_message &message = call.messages[i];
        buffers[i] = context->createUnboundBuffer(message.start, message.size);
        message.sends ? buffers[i]->send(message.peer, slot) : buffers[i]->recv(message.peer, slot);
    }
    for (int i = 0; i < call.count; i++) {
        call.messages[i].sends ? buffers[i]->waitSend(NO_TIMEOUT)
                               : buffers[i]->waitRecv(NO_TIMEOUT);
    }
}

void perform(const context_pointer &context, const wire_call &call) {
    switch (call.verb) {
    case WIRE_BARRIER:
        return barrier(context, 0);
    case WIRE_BROADCAST: {
        gloo::BroadcastOptions options(context);
        options.setOutput(call.buffer, call.count);
        options.setRoot(call.root);
        return gloo::broadcast(options);
    }
    case WIRE_SUM:
        return call.dtype == TRGA_F32   ? sum<float>(context, call)
               : call.dtype == TRGA_F64 ? sum<double>(context, call)
               : call.dtype == TRGA_I32 ? sum<uint32_t>(context, call)
                                        : sum<uint64_t>(context, call);
    case WIRE_ALL_GATHER: {
        gloo::AllgathervOptions options(context);
        options.setOutput(call.in.start, sizes_of<size_t>(call.in, context->size));
        return gloo::allgatherv(options);
    }
    case WIRE_ALL_TO_ALL:
        return all_to_all(context, call.in, call.out);
    case WIRE_MESSAGES:
        return pass_messages(context, call);
    }
}

/* No exception may reach C. Gloo's begin with a place in its source, which helps no user. */
template <typename function> bool succeeds(wire_error *error, function work) noexcept {
    try {
        work();
        return true;
    } catch (const std::exception &thrown) {
        const char *text = thrown.what();
        const char *place_end = text[0] == '[' ? std::strstr(text, "] ") : nullptr;
        if (error != nullptr) {
            (void)std::snprintf(error->text, sizeof error->text, "%s",
                                place_end ? place_end + 2 : text);
        }
        return false;
    }
}

wire_channel *open_channel(const wire_group *group, wire_error *error) {
    wire_channel *channel = nullptr;
    succeeds(error, [&] { channel = new wire_channel{make_mesh(*group)}; });
    return channel;
}

bool run(wire_channel *channel, const wire_call *call, wire_error *error) {
    return succeeds(error, [&] { perform(channel->context, *call); });
}

/* Closing a socket may discard what its peer has yet to read. */
void bid_farewell(wire_channel *channel) {
    succeeds(nullptr, [&] { barrier(channel->context, FAREWELL_TAG); });
}

/* A wait that times out fails all the connections of its context. */
void interrupt(wire_channel *channel) {
    succeeds(nullptr, [&] {
        channel->context->createUnboundBuffer(nullptr, 0)->waitRecv(std::chrono::milliseconds(1));
    });
}

void close_channel(wire_channel *channel) {
    delete channel;
}

} // namespace

extern "C" __attribute__((visibility("default"))) const wire WIRE_SYMBOL = {
    TRGA_VERSION, WIRE_LAYOUT,  "Gloo",    false,         nullptr, open_channel,
    run,          bid_farewell, interrupt, close_channel, nullptr};
