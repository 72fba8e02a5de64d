/* oneDNN 3's matmul and convolution. Images are used where they lie, and a weight is converted to
 * or from oneDNN's own layout in the workspace.
 *
 * A oneDNN that was built for a thread pool runs on triga's threads, and one built for OpenMP on as
 * many of its own. */
#include <oneapi/dnnl/dnnl.hpp>

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_THREADPOOL
#include <oneapi/dnnl/dnnl_threadpool.hpp>
#elif DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
#include <omp.h>
#endif

#include <array>
#include <cstring>
#include <memory>

#include "device/product_library.h"

namespace {

using dnnl::memory;

constexpr size_t ALIGNMENT = 64;

const dnnl::engine &engine() {
    static const auto *const only = new dnnl::engine(dnnl::engine::kind::cpu, 0); /* never freed */
    return *only;
}

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_THREADPOOL
class crew final : public dnnl::threadpool_interop::threadpool_iface {
  public:
    explicit crew(int threads) : count(threads) {
    }

    dnnl::stream open() {
        return dnnl::threadpool_interop::make_stream(engine(), this);
    }

    /* oneDNN reads this both when it plans and when it runs. */
    void take_over(const product_threads *threads) {
        lent = threads;
        dnnl_threadpool_interop_set_max_concurrency(count);
    }

    int get_num_threads() const override {
        return count;
    }
    bool get_in_parallel() const override {
        return inside;
    }
    uint64_t get_flags() const override {
        return 0;
    }
#pragma GCC diagnostic push
#ifdef __clang__
#pragma GCC diagnostic ignored "-Winconsistent-missing-override" /* older versions have no `wait`  \
                                                                  */
#endif
    void wait() {
    }
#pragma GCC diagnostic pop

    void parallel_for(int tasks, const std::function<void(int, int)> &work) override {
        const loop all{tasks, &work};
        lent->run(lent->pool, tasks, run_task, &all);
    }

  private:
    struct loop {
        int count;
        const std::function<void(int, int)> *work;
    };

    static void run_task(const void *context, int index) {
        const auto *all = static_cast<const loop *>(context);
        inside = true;
        (*all->work)(index, all->count);
        inside = false;
    }

    static inline thread_local bool inside = false;
    int count;
    const product_threads *lent = nullptr;
};
#else
class crew {
  public:
    explicit crew(int threads) : count(threads) {
    }
    static dnnl::stream open() {
        return dnnl::stream(engine());
    }
    void take_over(const product_threads * /*threads*/) const {
        omp_set_num_threads(count);
    }

  private:
    int count;
};
#endif

memory::data_type type_of(trga_dtype dtype) {
    switch (dtype) {
    case TRGA_BF16:
        return memory::data_type::bf16;
    case TRGA_F16:
        return memory::data_type::f16;
    case TRGA_U8:
        return memory::data_type::u8;
    case TRGA_I8:
        return memory::data_type::s8;
    case TRGA_I32:
        return memory::data_type::s32;
    default:
        return memory::data_type::f32;
    }
}

memory::dims dims_of(const product_operand &x) {
    return {x.shape.dims, x.shape.dims + x.shape.rank};
}

memory::desc as_it_lies(const product_operand &x) {
    if (x.dtype == TRGA_I8) {
        return {dims_of(x), type_of(x.dtype), memory::format_tag::aCB16b64c4b};
    }
    return {dims_of(x), type_of(x.dtype), memory::dims(x.strides, x.strides + x.shape.rank)};
}

memory::desc any_layout(const product_operand &x, trga_dtype dtype) {
    return {dims_of(x), type_of(dtype), memory::format_tag::any};
}

dnnl::primitive_attr with_lent_scratch() {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    return attributes;
}

/* The primitive, and its names for the operands a, b and c. */
struct choice {
    dnnl::primitive_desc description;
    std::array<int, 3> names;
};

choice choose_convolution(const product_request &r) {
    const memory::dims stride(r.stride, r.stride + 2);
    const memory::dims padding(r.padding, r.padding + 2);
    const memory::dims gaps{r.dilation[0] - 1, r.dilation[1] - 1};
    const auto direct = dnnl::algorithm::convolution_direct;
    const auto attributes = with_lent_scratch();
    const bool of_weight = r.kind == PRODUCT_WEIGHT_GRADIENT;
    const auto x = as_it_lies(r.kind == PRODUCT_CONVOLUTION ? r.a : of_weight ? r.b : r.c);
    const auto y = as_it_lies(r.kind == PRODUCT_CONVOLUTION ? r.c : r.a);
    const auto weight = of_weight ? any_layout(r.c, r.c.dtype) : any_layout(r.b, r.a.dtype);
    auto forward = [&](const memory::desc &from, const memory::desc &by, const memory::desc &to) {
        return dnnl::convolution_forward::primitive_desc(
            engine(), dnnl::prop_kind::forward_training, direct, from, by, to, stride, gaps,
            padding, padding, attributes);
    };
    if (r.kind == PRODUCT_CONVOLUTION) {
        return {forward(x, weight, y), {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}};
    }
    const auto hint = forward(any_layout(of_weight ? r.b : r.c, r.a.dtype),
                              any_layout(of_weight ? r.c : r.b, r.a.dtype), y);
    if (of_weight) {
        return {dnnl::convolution_backward_weights::primitive_desc(engine(), direct, x, weight, y,
                                                                   stride, gaps, padding, padding,
                                                                   hint, attributes),
                {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS}};
    }
    return {dnnl::convolution_backward_data::primitive_desc(
                engine(), direct, x, weight, y, stride, gaps, padding, padding, hint, attributes),
            {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC}};
}

choice choose(const product_request &r) {
    if (r.kind != PRODUCT_MATMUL) {
        return choose_convolution(r);
    }
    const auto b = r.b.dtype == r.a.dtype || r.b.dtype == TRGA_I8 ? as_it_lies(r.b)
                                                                  : any_layout(r.b, r.a.dtype);
    return {dnnl::matmul::primitive_desc(engine(), as_it_lies(r.a), b, as_it_lies(r.c),
                                         with_lent_scratch()),
            {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}};
}

} // namespace

struct library_product {
    explicit library_product(const product_request &r) : threads(r.threads) {
        threads.take_over(nullptr);
        const choice chosen = choose(r);
        const dnnl::primitive_desc &d = chosen.description;
        const char *name = d.impl_info_str();
        is_tuned = std::strstr(name, "ref") == nullptr;
        const std::array<const product_operand *, 3> operands{&r.a, &r.b, &r.c};
        for (size_t i = 0; i < operands.size(); i++) {
            given.at(i) = memory(as_it_lies(*operands.at(i)), engine(), nullptr);
            arguments[chosen.names.at(i)] = given.at(i);
        }
        size_t scratch_bytes = d.scratchpad_desc().get_size();
        converts_result = r.kind == PRODUCT_WEIGHT_GRADIENT;
        const size_t weight = converts_result ? 2 : 1;
        const auto wanted = converts_result ? d.diff_weights_desc() : d.weights_desc();
        if (wanted != given.at(weight).get_desc()) {
            arguments[chosen.names.at(weight)] = converted = memory(wanted, engine(), nullptr);
            const memory &from = converts_result ? converted : given.at(weight);
            const memory &to = converts_result ? given.at(weight) : converted;
            const dnnl::reorder::primitive_desc how(from, to, with_lent_scratch());
            conversion = dnnl::reorder(how);
            conversion_arguments = {
                {DNNL_ARG_FROM, from},
                {DNNL_ARG_TO, to},
                {DNNL_ARG_SCRATCHPAD, memory(how.scratchpad_desc(), engine(), nullptr)}};
            scratch_bytes = std::max(scratch_bytes, how.scratchpad_desc().get_size());
            scratch_offset = (wanted.get_size() + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        }
        arguments[DNNL_ARG_SCRATCHPAD] = memory(d.scratchpad_desc(), engine(), nullptr);
        workspace_bytes = scratch_offset + scratch_bytes;
        if (is_tuned) {
            product = dnnl::primitive(d);
            stream = threads.open();
        }
    }

    void run(const std::array<void *, 3> &operands, char *workspace, const product_threads *lent) {
        threads.take_over(lent);
        for (size_t i = 0; i < operands.size(); i++) {
            given.at(i).set_data_handle(operands.at(i));
        }
        arguments.at(DNNL_ARG_SCRATCHPAD).set_data_handle(workspace + scratch_offset);
        if (conversion) {
            converted.set_data_handle(workspace);
            conversion_arguments.at(DNNL_ARG_SCRATCHPAD)
                .set_data_handle(workspace + scratch_offset);
        }
        if (conversion && !converts_result) {
            conversion.execute(stream, conversion_arguments);
        }
        product.execute(stream, arguments);
        if (conversion && converts_result) {
            conversion.execute(stream, conversion_arguments);
        }
        stream.wait();
    }

    bool is_tuned = false;
    size_t workspace_bytes = 0;

  private:
    crew threads;
    dnnl::stream stream;
    dnnl::primitive product, conversion;
    std::unordered_map<int, memory> arguments, conversion_arguments;
    std::array<memory, 3> given;
    memory converted; /* the weight, or its gradient */
    bool converts_result = false;
    size_t scratch_offset = 0;
};

namespace {

bool has_isa(dnnl_cpu_isa_t wanted) {
    return (dnnl_get_effective_cpu_isa() & wanted) == wanted;
}

bf16_units units() {
    return has_isa(dnnl_cpu_isa_avx512_core_amx)    ? BF16_TILES
           : has_isa(dnnl_cpu_isa_avx512_core_bf16) ? BF16_VECTORS
                                                    : BF16_NONE;
}

library_product *create(size_t *workspace_bytes, const product_request *request) {
    try {
        auto made = std::make_unique<library_product>(*request);
        *workspace_bytes = made->workspace_bytes;
        return made->is_tuned ? made.release() : nullptr;
    } catch (const std::exception &) { /* as when it has no kernel at all */
        return nullptr;
    }
}

void destroy(library_product *product) {
    delete product;
}

const char *run(library_product *product, void *a, void *b, void *c, void *workspace,
                const product_threads *threads) {
    try {
        product->run({a, b, c}, static_cast<char *>(workspace), threads);
        return nullptr;
    } catch (const dnnl::error &error) {
        return error.what(); /* a constant, which outlives the exception */
    } catch (const std::exception &) {
        return "out of memory";
    }
}

} // namespace

extern "C" __attribute__((visibility("default"))) const product_library PRODUCT_LIBRARY_SYMBOL = {
    TRGA_VERSION, PRODUCT_LIBRARY_LAYOUT, "onednn", units, create, destroy, run};
