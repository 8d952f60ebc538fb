#include "support/append_call.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "kiln/host/find_device.hpp"
#include "kiln/reference/format.hpp"
#include "support/rules.hpp"

namespace kiln::test {
namespace {

Side keys_after(const AppendCase& c) {
  Side keys{.lengths = c.lengths, .form = LengthForm::kLengths};
  for (int& length : keys.lengths) length += c.new_length;
  return keys;
}

CacheCase cache_after(const AppendCase& c) {
  CacheCase cache = c.cache;
  cache.appended = c.new_length;
  return cache;
}

}  // namespace

std::string flaw_of(const AppendCase& c) {
  // The attention that follows must be a valid case too.
  AttentionCase next;
  next.dtype = c.dtype;
  next.batch = c.batch;
  next.num_heads_kv = c.num_heads_kv;
  next.head_ratio = c.head_ratio;
  next.head_dim_qk = c.head_dim_qk;
  next.head_dim_v = c.head_dim_v;
  next.queries.lengths = {c.query_length};
  next.keys = keys_after(c);
  next.q = c.q;
  next.k = c.k_new;
  next.v = c.v_new;
  next.v_layout = c.v_layout;
  next.cache = cache_after(c);
  next.kv_dtype = c.kv_dtype;
  next.latent = c.latent;
  Rules rules{flaw_of(next)};
  rules.require(c.cache.appended == 0, "cache.appended", "follows from new_length");
  rules.require(c.shortfall >= 0, "shortfall", "must not be negative");
  rules.require(c.rotary_dim >= 0 && c.rotary_dim % 2 == 0 &&
                    c.rotary_dim <= (bytes_of(c.dtype) == 1 ? 0 : c.head_dim_qk),
                "rotary_dim", "is even, within the head, and not for 8-bit rows");
  rules.require(!c.in_place || print_record(c.q.layout).empty(), "in_place",
                "Q takes rotated_q's layout");
  for (const auto& [name, descale] :
       {std::pair{"k_descale", c.k_descale}, {"v_descale", c.v_descale}}) {
    rules.require(descale.per == Per::kNone ||
                      (c.kv_dtype.value_or(c.dtype) != c.dtype && descale.magnitude != 0),
                  name, "needs an 8-bit kv_dtype, and must not be 0");
  }
  check_output(rules, "rotated_q", c.rotated_q);
  check_output(rules, "k", c.k);
  check_output(rules, "v", c.v);
  return rules.flaw;
}

AppendCall::AppendCall(const AppendCase& c)
    : TensorSet(c.batch, c.seed),
      case_(checked(c)),
      keys_(keys_after(c), Mode::kBatch, c.batch, cache_after(c)) {
  const SequenceTable rows({.lengths = {c.new_length}}, Mode::kBatch, c.batch);
  const auto add_new = [&](const std::string& name, int channels, bool transposed,
                           const Input& input, const Layout& layout) {
    Shape shape = rows.shape(c.num_heads_kv, channels, Element::of(c.dtype));
    Shape cached = keys_.shape(c.num_heads_kv, channels, Element::of(c.kv_dtype.value_or(c.dtype)));
    shape.transposed = cached.transposed = transposed;
    add_rows("The new " + name, rows, shape, input, c.dtype);
    add(Role::kOutput, name, cached, layout);
  };
  add_new("K", c.head_dim_qk, false, c.k_new, c.k);
  if (!c.latent) add_new("V", c.head_dim_v, c.v_layout != kiln::Layout::kRowMajor, c.v_new, c.v);
  if (c.rotary_dim > 0) {
    add_queries();
    add_angles();
  }
  add_factors("K's descale", c.k_descale, c.num_heads_kv);
  add_factors("V's descale", c.v_descale, c.num_heads_kv);
  if (c.counts_overflows) add(Role::kOutput, "The count", {{1, 1, 1}, 1, {4}}, {});
  upload_inputs();
  host_args_ = args_in(Memory::kHost);
  device_args_ = args_in(Memory::kDevice);
  if (c.in_place) device_args_.q.data = device_args_.rotated_q.data;
}

void AppendCall::add_queries() {
  const SequenceTable rows({.lengths = {case_.query_length}}, Mode::kBatch, case_.batch);
  const Shape shape = rows.shape(case_.num_heads_kv * case_.head_ratio, case_.head_dim_qk,
                                 Element::of(case_.dtype));
  add_rows("Q", rows, shape, {case_.in_place ? case_.rotated_q : case_.q.layout, case_.q.values},
           case_.dtype);
  add(Role::kOutput, "The rotated Q", shape, case_.rotated_q);
}

void AppendCall::add_angles() {
  const int positions = keys_.widest() + std::max(case_.query_length - case_.new_length, 0) + 1;
  const Shape shape{{1, 1, positions}, case_.rotary_dim / 2, Element::of(case_.dtype)};
  const Tensor& cos = add(Role::kInput, "A cosine", shape, {});
  const Tensor& sin = add(Role::kInput, "A sine", shape, {});
  Random random = random_for("An angle");
  for (int position = 0; position < positions; ++position) {
    for (int pair = 0; pair < shape.channels; ++pair) {
      const float angle = 7 * random.uniform();
      reference::encode(case_.dtype, std::cos(angle), cos.at({}, 0, position, pair));
      reference::encode(case_.dtype, std::sin(angle), sin.at({}, 0, position, pair));
    }
  }
}

AppendArgs AppendCall::args_in(Memory memory) const {
  const AppendCase& c = case_;
  const bool states_capacity =
      c.shortfall > 0 || (c.cache.page_size == 0 && !c.cache.unknown_sizes);
  const bool states_positions = c.rotary_dim > 0 && !c.cache.unknown_sizes;
  return {.dtype = c.dtype,
          .batch = c.batch,
          .num_heads_q = c.num_heads_kv * c.head_ratio,
          .num_heads_kv = c.num_heads_kv,
          .head_dim_qk = c.head_dim_qk,
          .head_dim_v = c.head_dim_v,
          .query_length = c.query_length,
          .new_length = c.new_length,
          .lengths = keys_.sequences(memory).lengths,
          .capacity = states_capacity ? std::max(keys_.widest() - c.shortfall, 0) : kUnknownLength,
          .q = view<const void>("Q", memory),
          .rotated_q = view<void>("The rotated Q", memory),
          .k_new = view<const void>("The new K", memory),
          .v_new = view<const void>("The new V", memory),
          .k = view<void>("K", memory),
          .v = view<void>(c.latent ? "K" : "V", memory),
          .v_layout = c.v_layout,
          .cache = keys_.cache(memory),
          .rotary = {.dim = c.rotary_dim,
                     .pairs = c.pairs,
                     .cos = view<const void>("A cosine", memory).data,
                     .sin = view<const void>("A sine", memory).data,
                     .positions = states_positions ? inputs_.at("A sine").rows() : kUnknownLength,
                     .advance_queries = !c.still_queries},
          .kv_dtype = c.kv_dtype,
          .k_descale = descale("K's descale", memory),
          .v_descale = descale("V's descale", memory),
          .overflows = view<std::int32_t>("The count", memory).data};
}

void AppendCall::edit(const std::function<void(AppendArgs&)>& change) {
  change(host_args_);
  change(device_args_);
}

std::vector<const AppendInstance*> AppendCall::servers() const {
  const AppendInstance* instance =
      host::first_for(current_device(), append_instances(),
                      [&](const AppendInstance& each) { return each.takes(case_.dtype); });
  if (instance == nullptr) return {};
  return {instance};
}

reference::Verdict AppendCall::run(const AppendInstance* /*instance*/) {
  const ScopedOptions wave_order({.seed = case_.seed});
  start_outputs();
  Status status = append_kv(device_args_);
  if (status.ok()) status = runtime::synchronize(nullptr);
  return status.ok() ? check() : reference::Verdict{.failure = status.message()};
}

void AppendCall::start_outputs() {
  poison_outputs();
  if (case_.counts_overflows) {
    *host_args_.overflows = 0;
    outputs_.at("The count").buffer().upload();
  }
  if (!case_.in_place || case_.rotary_dim == 0) return;
  const Tensor& q = inputs_.at("Q");
  Tensor& rotated = outputs_.at("The rotated Q");
  const SequenceTable rows({.lengths = {case_.query_length}}, Mode::kBatch, case_.batch);
  rows.for_each_row(q.heads(), [&](int, const reference::Extent& extent, int head, int row) {
    std::memcpy(rotated.at(extent, head, row), q.at(extent, head, row),
                case_.head_dim_qk * bytes_of(case_.dtype));
  });
  rotated.buffer().upload();
}

reference::Verdict AppendCall::check() {
  const reference::AppendResult expected = reference::append_kv(host_args_);
  download_outputs();
  const auto arithmetic =
      reference::Arithmetic::of(family_of(current_device().target), Pipeline::kV2);
  reference::Verdict verdict = reference::compare(expected, host_args_, arithmetic);
  poison("The rotated Q", expected.rotated_q);
  poison("K", expected.k);
  poison("V", expected.v);
  if (case_.counts_overflows) poison("The count", {{0, 0, 0}});
  if (std::string stray = stray_write(); !stray.empty()) verdict.failure = std::move(stray);
  if (!keys_.intact()) verdict.failure = "an array of indices was overwritten";
  return verdict;
}

}  // namespace kiln::test
